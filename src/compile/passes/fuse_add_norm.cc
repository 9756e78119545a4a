// Saves one pass over the residual stream for each norm.
#include <span>
#include <vector>

#include "compile/passes/graph_passes.h"

namespace grappe {

void fuse_add_norm(Graph& graph, std::span<const int> stage_of_block) {
  const auto can_fuse = [&](const Node& sum, const Node& norm) {
    return sum.op.is<ops::Add>() && norm.op.is<ops::RmsNorm>() &&
           sum.outputs[0] == norm.inputs[0] && sum.phase == norm.phase &&
           stage_of_block[sum.block] == stage_of_block[norm.block];
  };
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (!nodes.empty() && can_fuse(nodes.back(), node)) {
      const Node& sum = nodes.back();
      node.op = ops::AddRmsNorm{node.op.as<ops::RmsNorm>()};
      node.inputs = {sum.inputs[0], sum.inputs[1], node.inputs[1]};
      node.outputs.push_back(sum.outputs[0]);
      nodes.pop_back();
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace grappe
