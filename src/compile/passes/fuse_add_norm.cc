#include "compile/passes/graph_passes.h"

namespace grappe {

void fuse_add_norm(Graph& graph, std::span<const int> stage_of_block) {
  std::vector<Op> ops;
  for (Op& op : graph.ops) {
    if (op.kind == OpKind::rms_norm && !ops.empty()) {
      const Op& sum = ops.back();
      if (sum.kind == OpKind::add && sum.outputs[0] == op.inputs[0] && sum.phase == op.phase &&
          stage_of_block[sum.block] == stage_of_block[op.block]) {
        op.kind = OpKind::add_rms_norm;
        op.inputs = {sum.inputs[0], sum.inputs[1], op.inputs[1]};
        op.outputs.push_back(sum.outputs[0]);
        ops.pop_back();
      }
    }
    ops.push_back(std::move(op));
  }
  graph.ops = std::move(ops);
}

}  // namespace grappe
