#include <unordered_map>
#include <utility>

#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

// Hands backward ops fresh copies of their block's activations, each made when first asked for.
class Recomputer {
 public:
  Recomputer(Graph& graph, bool (*recomputes)(const Op&))
      : graph_(graph), original_(std::move(graph.nodes)) {
    graph.nodes.clear();
    for (const Node& node : original_) {
      const bool in_layer = node.block > 0 && node.block + 1 < graph.blocks;
      if (node.phase != Phase::forward || !in_layer || !recomputes(node.op)) continue;
      for (const ValueId output : node.outputs) producer_[output] = &node;
    }
  }

  void run() {
    for (Node node : original_) {
      if (node.phase != Phase::forward) use_copies(node);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  void use_copies(Node& node) {
    for (ValueId& input : node.inputs) {
      const auto found = producer_.find(input);
      if (found == producer_.end() || found->second->block != node.block) continue;
      if (!copy_of_.contains(input)) {
        Node again = *found->second;
        again.phase = Phase::backward;
        use_copies(again);
        for (ValueId& output : again.outputs) {
          const ValueId copy = graph_.add_value(Value(graph_.values[output]));
          copy_of_[output] = copy;
          output = copy;
        }
        graph_.nodes.push_back(std::move(again));
      }
      input = copy_of_[input];
    }
  }

  Graph& graph_;
  std::vector<Node> original_;
  std::unordered_map<ValueId, const Node*> producer_;
  std::unordered_map<ValueId, ValueId> copy_of_;
};

}  // namespace

void recompute_blocks(Graph& graph) {
  Recomputer(graph, [](const Op& /*op*/) { return true; }).run();
}

void recompute_elementwise(Graph& graph) {
  Recomputer(graph, [](const Op& op) { return op.is_cheap(); }).run();
}

}  // namespace grappe
