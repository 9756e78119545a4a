// Interleaves the chunks of each layer's experts as a software pipeline: while one chunk is
// computed, the next travels to the experts and the one before travels back.
#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>

#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

// A node's step is the number of times that its chunk has had to wait for a transfer.
void interleave(std::span<Node> run) {
  struct Producer {
    int step;
    bool is_transfer;
  };
  std::unordered_map<ValueId, Producer> producers;
  std::map<int32_t, int> turn_of_chunk;  // the backward pass takes the chunks in reverse
  std::multimap<std::pair<int, int>, Node> by_time;
  for (Node& node : run) {
    int step = 0;
    for (const ValueId input : node.inputs) {
      const auto found = producers.find(input);
      if (found == producers.end()) continue;
      const bool waits = found->second.is_transfer && !node.op.is_collective();
      step = std::max(step, found->second.step + (waits ? 1 : 0));
    }
    for (const ValueId output : node.outputs) producers[output] = {step, node.op.is_collective()};
    const int turn =
        turn_of_chunk.try_emplace(node.expert_chunk.value(), turn_of_chunk.size()).first->second;
    by_time.emplace(std::pair(turn + step, step), std::move(node));
  }
  for (auto place = run.begin(); auto& [time, node] : by_time) *place++ = std::move(node);
}

}  // namespace

void overlap_expert_exchanges(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  const auto is_in_experts = [](const Node& node) { return node.expert_chunk.has_value(); };
  for (auto first = nodes.begin(); first != nodes.end();) {
    first = std::find_if(first, nodes.end(), is_in_experts);
    const auto last = std::find_if_not(first, nodes.end(), is_in_experts);
    interleave({first, last});
    first = last;
  }
}

}  // namespace grappe
