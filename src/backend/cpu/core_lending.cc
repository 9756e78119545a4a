// A thread counts as descheduled if its CPU clock stands still. It is moved by narrowing its
// affinity to one core for a moment.
#include "backend/cpu/core_lending.h"

#include <ctime>

namespace grappe::cpu {

void CoreLending::begin_work(int thread) {
  Thread& own = threads_[thread];
  const std::scoped_lock lock(own.mutex);
  own.handle = ::pthread_self();
  own.core = ::sched_getcpu();
}

void CoreLending::end_work(int thread) {
  Thread& own = threads_[thread];
  const std::scoped_lock lock(own.mutex);
  own.core = kNoCore;
}

CoreLending::Sample CoreLending::sample_other_than(int thread) {
  const auto count = static_cast<int>(threads_.size());
  for (int step = 1; step < count; ++step) {
    const int index = (thread + step) % count;
    Thread& other = threads_[index];
    if (other.core == kNoCore) continue;
    const std::unique_lock lock(other.mutex, std::try_to_lock);
    if (lock && other.core != kNoCore) return {index, cpu_nanoseconds(other)};
  }
  return {};
}

void CoreLending::lend_if_descheduled(const Sample& sample, int thread) {
  if (sample.thread < 0) return;
  Thread& borrower = threads_[sample.thread];
  const int own_core = ::sched_getcpu();
  int taken_core = kNoCore;
  {
    const std::unique_lock lock(borrower.mutex, std::try_to_lock);
    taken_core = borrower.core;
    if (!lock || taken_core == kNoCore || taken_core == own_core ||
        cpu_nanoseconds(borrower) != sample.nanoseconds)
      return;
    if (sample.thread != 0) borrower.core_to_return_to = taken_core;
    borrower.core = own_core;
    move(borrower.handle, own_core);
  }
  if (sample.thread != 0) return;
  threads_[thread].core_to_return_to = taken_core;
  return_core(thread);
}

void CoreLending::return_core(int thread) {
  Thread& own = threads_[thread];
  if (own.core_to_return_to == kNoCore) return;
  const std::scoped_lock lock(own.mutex);
  const int core = own.core_to_return_to.exchange(kNoCore);
  if (own.core != kNoCore) own.core = core;
  move(::pthread_self(), core);
}

int64_t CoreLending::cpu_nanoseconds(const Thread& thread) {
  clockid_t clock{};
  timespec time{};
  if (::pthread_getcpuclockid(thread.handle, &clock) == 0) ::clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// A move that fails only costs time.
void CoreLending::move(pthread_t thread, int core) {
  cpu_set_t allowed{};
  if (::pthread_getaffinity_np(thread, sizeof allowed, &allowed) != 0 || !CPU_ISSET(core, &allowed))
    return;
  cpu_set_t only{};
  CPU_SET(core, &only);
  ::pthread_setaffinity_np(thread, sizeof only, &only);
  ::pthread_setaffinity_np(thread, sizeof allowed, &allowed);
}

}  // namespace grappe::cpu
