#include <unordered_map>
#include <utility>

#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

// Hands backward ops fresh copies of their block's activations, each made when first asked for.
class Recomputer {
 public:
  Recomputer(Graph& graph, bool (*recomputes)(OpKind))
      : graph_(graph), original_(std::move(graph.ops)) {
    graph.ops.clear();
    for (const Op& op : original_) {
      const bool in_layer = op.block > 0 && op.block + 1 < graph.blocks;
      if (op.phase != Phase::forward || !in_layer || !recomputes(op.kind)) continue;
      for (const ValueId output : op.outputs) producer_[output] = &op;
    }
  }

  void run() {
    for (Op op : original_) {
      if (op.phase != Phase::forward) use_copies(op);
      graph_.ops.push_back(std::move(op));
    }
  }

 private:
  void use_copies(Op& op) {
    for (ValueId& input : op.inputs) {
      const auto found = producer_.find(input);
      if (found == producer_.end() || found->second->block != op.block) continue;
      if (!copy_of_.contains(input)) {
        Op again = *found->second;
        again.phase = Phase::backward;
        use_copies(again);
        for (ValueId& output : again.outputs) {
          const ValueId copy = graph_.add_value(Value(graph_.values[output]));
          copy_of_[std::exchange(output, copy)] = copy;
        }
        graph_.ops.push_back(std::move(again));
      }
      input = copy_of_[input];
    }
  }

  Graph& graph_;
  std::vector<Op> original_;
  std::unordered_map<ValueId, const Op*> producer_;
  std::unordered_map<ValueId, ValueId> copy_of_;
};

}  // namespace

void recompute_blocks(Graph& graph) {
  Recomputer(graph, [](OpKind /*kind*/) { return true; }).run();
}

void recompute_elementwise(Graph& graph) {
  Recomputer(graph, [](OpKind kind) {
    return kind == OpKind::rms_norm || kind == OpKind::swiglu;
  }).run();
}

}  // namespace grappe
