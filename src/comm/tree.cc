// In a binomial tree, clearing a node's lowest set bit gives its parent.
#include "comm/tree.h"

#include <algorithm>
#include <array>

namespace grappe {
namespace {

TreeNode binomial_node(int index, int count) {
  TreeNode node;
  if (index > 0) node.parent = index & (index - 1);
  for (int distance = 1; (index & distance) == 0 && index + distance < count; distance *= 2)
    node.children.push_back({index + distance, std::min(count, index + 2 * distance)});
  return node;
}

}  // namespace

TreeNode tree_node(int rank, int ranks, std::span<const int> first_ranks) {
  constexpr std::array kOneMachine = {0};
  if (first_ranks.empty()) first_ranks = kOneMachine;
  const auto machines = static_cast<int>(first_ranks.size());
  const auto first_of = [&](int64_t machine) {
    return machine < machines ? first_ranks[machine] : ranks;
  };
  const auto machine =
      static_cast<int>(std::ranges::upper_bound(first_ranks, rank) - first_ranks.begin()) - 1;
  const int first = first_of(machine);

  TreeNode node = binomial_node(rank - first, first_of(machine + 1) - first);
  for (Range& child : node.children) child = child.shifted(first);
  if (node.parent) return {*node.parent + first, node.children};

  const TreeNode across = binomial_node(machine, machines);
  if (across.parent) node.parent = first_of(*across.parent);
  for (const Range& child : across.children)
    node.children.push_back({first_of(child.begin), first_of(child.end)});
  return node;
}

}  // namespace grappe
