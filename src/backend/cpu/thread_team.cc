// A thread that has nothing to do spins briefly, offers its core to a descheduled thread that holds
// up the others, and then sleeps.
#include "backend/cpu/thread_team.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "backend/cpu/core_lending.h"

namespace grappe::cpu {
namespace {

// Twice this covers most gaps between kernels, and is about what it costs to sleep and be woken.
constexpr std::chrono::microseconds kSpin(40);

// Subnormal floats cost x86 processors a hundred cycles each, and softmax tails are full of them.
class FlushSubnormals {
 public:
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
#if defined(__x86_64__)
  FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | kFlushResultsAndInputs); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResultsAndInputs = 0x8040;
  unsigned saved_;
#else
  FlushSubnormals() = default;
#endif
};

// Returns whether the condition came true in time.
template <class Condition>
bool spin_until(const Condition& holds) {
  if (holds()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (std::chrono::steady_clock::now() < deadline) {
#if defined(__x86_64__)
    _mm_pause();
#endif
    if (holds()) return true;
  }
  return false;
}

// A condition variable for conditions on atomics. Notifying costs one load while nobody sleeps.
class Signal {
 public:
  template <class Condition>
  void sleep_until(const Condition& holds) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, holds);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    { const std::scoped_lock lock(mutex_); }  // a sleeper is before its test, or asleep
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace

class ThreadTeam::Pool {
 public:
  explicit Pool(int size) : lending_(size) {
    try {
      for (int thread = 1; thread < size; ++thread)
        threads_.emplace_back([this, thread] { serve(thread); });
    } catch (...) {
      stop();
      throw;
    }
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { stop(); }

  void run(int64_t count, const void* body, Thunk thunk) {
    count_ = count;
    body_ = body;
    thunk_ = thunk;
    finished_ = 0;
    unclaimed_ = count;
    new_items_.notify();
    work(0);
    await(finished_, count, 0);
  }

  void await(const std::atomic<int64_t>& progress, int64_t at_least, int thread) {
    wait(new_progress_, thread, [&] { return progress >= at_least; });
  }

  void publish(std::atomic<int64_t>& progress, int64_t value, int thread) {
    progress = value;
    new_progress_.notify();
    lending_.return_core(thread);
  }

 private:
  void stop() {
    is_stopping_ = true;
    new_items_.notify();
  }

  void serve(int thread) {
    [[maybe_unused]] const FlushSubnormals flush;
    while (!is_stopping_) {
      work(thread);
      wait(new_items_, thread, [&] { return unclaimed_ > 0 || is_stopping_; });
    }
  }

  // A claim keeps the job from ending, so the job may be read only after one.
  void work(int thread) {
    lending_.begin_work(thread);
    for (int64_t left = unclaimed_; left > 0; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      const int64_t count = count_;
      thunk_(body_, count - left, thread);
      if (++finished_ == count) new_progress_.notify();
      lending_.return_core(thread);
    }
    lending_.end_work(thread);
  }

  template <class Condition>
  void wait(Signal& signal, int thread, const Condition& holds) {
    if (spin_until(holds)) return;
    const CoreLending::Sample sample = lending_.sample_other_than(thread);
    if (spin_until(holds)) return;
    lending_.lend_if_descheduled(sample, thread);
    signal.sleep_until(holds);
  }

  int64_t count_ = 0;
  const void* body_ = nullptr;
  Thunk thunk_ = nullptr;
  std::atomic<int64_t> unclaimed_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::atomic<bool> is_stopping_ = false;
  Signal new_items_;
  Signal new_progress_;
  CoreLending lending_;
  std::vector<std::jthread> threads_;  // last: they use all of the above
};

ThreadTeam::ThreadTeam(int size)
    : size_(size), pool_(size > 1 ? std::make_unique<Pool>(size) : nullptr) {}

ThreadTeam::~ThreadTeam() = default;

void ThreadTeam::run(int64_t count, const void* body, Thunk thunk) const {
  [[maybe_unused]] const FlushSubnormals flush;
  if (size_ > 1 && count > 1) return pool_->run(count, body, thunk);
  for (int64_t item = 0; item < count; ++item) thunk(body, item, 0);
}

void ThreadTeam::await(const std::atomic<int64_t>& progress, int64_t at_least, int thread) const {
  if (pool_) pool_->await(progress, at_least, thread);
}

void ThreadTeam::publish(std::atomic<int64_t>& progress, int64_t value, int thread) const {
  if (pool_) pool_->publish(progress, value, thread);
}

}  // namespace grappe::cpu
