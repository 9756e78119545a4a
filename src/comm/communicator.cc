// Builds the exit barrier on the rendezvous store.
#include "comm/communicator.h"

#include <fmt/format.h>

#include "base/error.h"
#include "comm/tree.h"

namespace grappe {

void Communicator::send(int /*member*/, std::span<const std::byte> /*bytes*/) {
  fail("this transport cannot send host memory");
}

void Communicator::receive(int /*member*/, std::span<std::byte> /*bytes*/) {
  fail("this transport cannot receive host memory");
}

// Up a tree and down again, so that no key has many readers.
void Rendezvous::exit_barrier(int rank, int ranks) {
  const TreeNode node = tree_node(rank, ranks, {});
  for (const Range& child : node.children)
    get(fmt::format("leaving-{}", child.begin), static_cast<int>(child.begin));
  if (node.parent) {
    put(fmt::format("leaving-{}", rank), "");
    get(fmt::format("left-{}", *node.parent), *node.parent);
  }
  if (!node.children.empty()) put(fmt::format("left-{}", rank), "");
}

}  // namespace grappe
