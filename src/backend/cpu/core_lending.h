// Keeps a team of threads going when another process takes the core of one of them.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace grappe::cpu {

// A descheduled thread holds a half-done work item, which no other thread can finish. Linux would
// let it wait out the other process's time slice, while the rest of the team idles. So a thread
// that would idle moves it to its own core. Each thread's affinity is restored at once.
//
// Thread 0 starts all kernels, so it keeps the free core: a thread that borrows from it goes back,
// and one that lends to it takes its place. Where the two share a core, which Linux is content
// with, the other one leaves for a core that the team does not use.
class CoreLending {
 public:
  // The CPU time that a working thread has had.
  struct Sample {
    int thread = -1;
    int64_t nanoseconds = 0;
  };

  explicit CoreLending(int threads) : threads_(threads) {}

  // In all of these, `thread` is the caller.
  void begin_work(int thread);
  void end_work(int thread);
  Sample sample_other_than(int thread);
  // Acts if the sampled thread has not run since. The caller should then sleep.
  void lend_if_descheduled(const Sample& sample, int thread);
  // Call this when the work that others may wait for is done.
  void return_core(int thread);

 private:
  static constexpr int kNoCore = -1;

  struct alignas(64) Thread {
    std::mutex mutex;  // keeps two from moving it at once, and keeps it from exiting meanwhile
    pthread_t handle{};
    std::atomic<bool> is_working = false;
    std::atomic<int> core = kNoCore;  // where it was last seen
    std::atomic<int> core_to_return_to = kNoCore;
  };

  int unused_core() const;
  static int64_t cpu_nanoseconds(const Thread& thread);
  static void move(pthread_t thread, int core);

  std::vector<Thread> threads_;
};

}  // namespace grappe::cpu
