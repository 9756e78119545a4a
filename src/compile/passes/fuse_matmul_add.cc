// Saves a pass over the result of each of LoRA's second matmuls, forwards and backwards, and
// over that of each chunk of the experts.
#include <numeric>

#include "compile/passes/graph_passes.h"

namespace grappe {

void fuse_matmul_add(Graph& graph) {
  std::vector<int> readers(graph.values.size());
  std::vector<int32_t> block_of(graph.values.size(), -1);
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++readers[input];
    for (const ValueId output : node.outputs) block_of[output] = node.block;
  }
  const auto can_fuse = [&](const Node& matmul, const Node& sum) {
    return sum.op.is<ops::Add>() &&
           matmul.op.is<ops::Linear, ops::LinearInputGradient, ops::GroupedLinear,
                        ops::GroupedInputGradient, ops::Unpermute>() &&
           !matmul.op.accumulates() && matmul.outputs[0] == sum.inputs[1] &&
           readers[sum.inputs[0]] == 1 && readers[sum.inputs[1]] == 1 &&
           block_of[sum.inputs[0]] == sum.block;
  };

  std::vector<ValueId> renamed(graph.values.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const bool fuses = !nodes.empty() && can_fuse(nodes.back(), node);
    for (ValueId& input : node.inputs) input = renamed[input];
    if (!fuses) {
      nodes.push_back(std::move(node));
      continue;
    }
    nodes.back().op.set_accumulate(true);
    nodes.back().outputs[0] = node.inputs[0];
    renamed[node.outputs[0]] = node.inputs[0];
  }
  graph.nodes = std::move(nodes);
}

}  // namespace grappe
