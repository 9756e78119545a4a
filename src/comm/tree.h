// Arranges ranks in a tree of logarithmic depth and degree, whose root is rank 0.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/range.h"

namespace grappe {

// Every subtree is a range of ranks, which begins with its own root.
struct TreeNode {
  std::optional<int> parent{};
  std::vector<Range> children{};  // their subtrees, in ascending order
};

// `first_ranks` has each machine's first rank, or is empty for one machine. A machine's ranks form
// a binomial tree, and the machines' first ranks another, so only those have peers elsewhere.
TreeNode tree_node(int rank, int ranks, std::span<const int> first_ranks);

}  // namespace grappe
