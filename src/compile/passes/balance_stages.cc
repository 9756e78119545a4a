// Splits the model's blocks into pipeline stages of about equal FLOPs.
#include <limits>

#include "base/error.h"
#include "compile/passes/graph_passes.h"

namespace grappe {

// The embedding has no matmul, so it never gets a stage to itself.
int max_stages(const Graph& graph) { return graph.blocks - 1; }

// Minimises the sum of the squared stage costs by dynamic programming. Unlike minimising the
// maximum, this also evens out the layers when the head alone is the slowest stage.
std::vector<int> balance_stages(const Graph& graph, int stages) {
  if (stages > max_stages(graph)) fail("{} blocks cannot fill {} stages", graph.blocks, stages);
  const int blocks = graph.blocks;
  std::vector<double> cost_before(blocks + 1);  // the cost of blocks [0, i)
  for (const Node& node : graph.nodes) cost_before[node.block + 1] += graph.flops(node);
  for (int i = 0; i < blocks; ++i) cost_before[i + 1] += cost_before[i];

  struct Choice {
    double cost = std::numeric_limits<double>::infinity();
    int last_stage_begins = 0;
  };
  // best[s][i] covers blocks [0, i) with s stages.
  std::vector best(stages + 1, std::vector<Choice>(blocks + 1));
  best[0][0].cost = 0;
  for (int s = 1; s <= stages; ++s) {
    for (int end = 2; end <= blocks; ++end) {
      for (int begin = 0; begin < end; ++begin) {
        const double work = cost_before[end] - cost_before[begin];
        const double cost = best[s - 1][begin].cost + work * work;
        if (cost < best[s][end].cost) best[s][end] = {cost, begin};
      }
    }
  }

  std::vector<int> stage_of_block(blocks);
  for (int s = stages, end = blocks; s > 0; --s) {
    const int begin = best[s][end].last_stage_begins;
    std::fill(stage_of_block.begin() + begin, stage_of_block.begin() + end, s - 1);
    end = begin;
  }
  return stage_of_block;
}

}  // namespace grappe
