// Rewrites the next-token objective's last two nodes as the fused head.
#include "compile/passes/graph_passes.h"

namespace grappe {

void fuse_head(Graph& graph) {
  if (graph.nodes.size() < 2) return;
  const Node& loss = graph.nodes.back();
  Node& matmul = graph.nodes[graph.nodes.size() - 2];
  const bool matches = loss.op.is<ops::CrossEntropy>() && matmul.op.is<ops::Linear>() &&
                       loss.inputs[0] == matmul.outputs[0];
  if (!matches) return;
  matmul.op = ops::LinearCrossEntropy{.loss = loss.op.as<ops::CrossEntropy>()};
  matmul.inputs.push_back(loss.inputs[1]);
  matmul.outputs.clear();
  graph.nodes.pop_back();
}

}  // namespace grappe
