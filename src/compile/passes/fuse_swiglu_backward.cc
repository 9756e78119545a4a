// Saves one pass over the MLP's widest activation, and one exponential for each gate.
#include <algorithm>
#include <vector>

#include "compile/passes/graph_passes.h"

namespace grappe {

void fuse_swiglu_backward(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  for (size_t i = 0; i + 2 < nodes.size(); ++i) {
    // The down projection's weight gradient lies between the two, and is what reads the first.
    const Node& repeat = nodes[i];
    Node& gradient = nodes[i + 2];
    const bool matches = repeat.op.is<ops::SwiGlu>() && repeat.phase == Phase::backward &&
                         nodes[i + 1].op.is<ops::LinearWeightGradient>() &&
                         gradient.op.is<ops::SwiGluBackward>() &&
                         gradient.inputs[1] == repeat.inputs[0];
    if (!matches) continue;
    gradient.outputs.push_back(repeat.outputs[0]);
    nodes[i] = std::move(gradient);
    nodes.erase(nodes.begin() + static_cast<std::ptrdiff_t>(i) + 2);
  }
}

}  // namespace grappe
