// The thread pool that the CPU's kernels run on.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

namespace grappe::cpu {

// Runs work items on the calling thread and on size() - 1 others. Any thread may take any item, so
// an item's result must not depend on the thread. Items are taken in order, and a thread that takes
// none is not waited for.
class ThreadTeam {
 public:
  explicit ThreadTeam(int size);
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam();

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

  // For work that depends on work which another thread has begun. `thread` is the caller.
  void await(const std::atomic<int64_t>& progress, int64_t at_least, int thread) const;
  void publish(std::atomic<int64_t>& progress, int64_t value, int thread) const;

 private:
  using Thunk = void (*)(const void* body, int64_t item, int thread);
  class Pool;

  void run(int64_t count, const void* body, Thunk thunk) const;

  int size_;
  std::unique_ptr<Pool> pool_;  // null for one thread, whose work is always in order
};

}  // namespace grappe::cpu
