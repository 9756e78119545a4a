// The thread pool that the CPU's kernels run on.
#pragma once

#include <algorithm>
#include <cstdint>

namespace grappe::cpu {

// Runs independent work items on a fixed number of threads. Any thread may take any item, so an
// item's result must not depend on the thread.
class ThreadTeam {
 public:
  explicit ThreadTeam(int size) : size_(size) {}

  int size() const { return size_; }

  // Calls body(item, thread) for each item in [0, count); returns when all are done.
  template <class Body>
  void for_each(int64_t count, const Body& body) const {
    run(count, &body, [](const void* erased, int64_t item, int thread) {
      (*static_cast<const Body*>(erased))(item, thread);
    });
  }

  // Calls body(begin, end) for consecutive tiles that cover [0, count).
  template <class Body>
  void for_tiles(int64_t count, int64_t tile, const Body& body) const {
    for_each((count + tile - 1) / tile, [&](int64_t item, int /*thread*/) {
      body(item * tile, std::min(count, (item + 1) * tile));
    });
  }

 private:
  using Thunk = void (*)(const void* body, int64_t item, int thread);
  void run(int64_t count, const void* body, Thunk thunk) const;

  int size_;
};

}  // namespace grappe::cpu
