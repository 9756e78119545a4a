// Implements activation checkpointing by repeating forward nodes in the backward pass.
#include <unordered_map>
#include <utility>

#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

// Makes backward ops read recomputed activations of their block. Each is recomputed just before its
// first use.
class Recomputer {
 public:
  Recomputer(Graph& graph, bool (*recomputes)(const Op&))
      : graph_(graph), original_(std::move(graph.nodes)) {
    graph.nodes.clear();
    for (const Node& node : original_) {
      const bool in_layer = node.block > 0 && node.block + 1 < graph.blocks;
      if (node.phase != Phase::forward || !in_layer || !(node.is_recomputed || recomputes(node.op)))
        continue;
      for (const ValueId output : node.outputs) producer_[output] = &node;
    }
  }

  void run() {
    for (Node node : original_) {
      if (node.phase != Phase::forward) use_recomputed(node);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  void use_recomputed(Node& node) {
    for (ValueId& input : node.inputs) {
      const auto found = producer_.find(input);
      if (found == producer_.end() || found->second->block != node.block) continue;
      if (!recomputed_.contains(input)) {
        Node repeat = *found->second;
        repeat.phase = Phase::backward;
        use_recomputed(repeat);
        for (ValueId& output : repeat.outputs) {
          const ValueId recomputed = graph_.add_value(Value(graph_.values[output]));
          recomputed_[output] = recomputed;
          output = recomputed;
        }
        graph_.nodes.push_back(std::move(repeat));
      }
      input = recomputed_[input];
    }
  }

  Graph& graph_;
  std::vector<Node> original_;
  std::unordered_map<ValueId, const Node*> producer_;
  std::unordered_map<ValueId, ValueId> recomputed_;
};

}  // namespace

void recompute_blocks(Graph& graph) {
  Recomputer(graph, [](const Op& /*op*/) { return true; }).run();
}

void recompute_marked(Graph& graph) {
  Recomputer(graph, [](const Op& /*op*/) { return false; }).run();
}

void recompute_elementwise(Graph& graph) {
  Recomputer(graph, [](const Op& op) { return op.is_cheap(); }).run();
}

}  // namespace grappe
