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
  own.is_working = true;
}

void CoreLending::end_work(int thread) {
  Thread& own = threads_[thread];
  const std::scoped_lock lock(own.mutex);
  own.is_working = false;
}

CoreLending::Sample CoreLending::sample_other_than(int thread) {
  const auto count = static_cast<int>(threads_.size());
  for (int step = 1; step < count; ++step) {
    const int index = (thread + step) % count;
    Thread& other = threads_[index];
    if (!other.is_working) continue;
    const std::unique_lock lock(other.mutex, std::try_to_lock);
    if (lock && other.is_working) return {index, cpu_nanoseconds(other)};
  }
  return {};
}

void CoreLending::lend_if_descheduled(const Sample& sample, int thread) {
  if (sample.thread < 0) return;
  Thread& borrower = threads_[sample.thread];
  const int own_core = ::sched_getcpu();
  {
    const std::unique_lock lock(borrower.mutex, std::try_to_lock);
    if (!lock || !borrower.is_working || cpu_nanoseconds(borrower) != sample.nanoseconds) return;
    const int taken_core = borrower.core.exchange(own_core);
    threads_[thread].core = own_core;
    Thread& leaver = sample.thread == 0 ? threads_[thread] : borrower;
    leaver.core_to_return_to = taken_core == own_core ? unused_core() : taken_core;
    move(borrower.handle, own_core);
  }
  return_core(thread);
}

void CoreLending::return_core(int thread) {
  Thread& own = threads_[thread];
  if (own.core_to_return_to == kNoCore) return;
  const std::scoped_lock lock(own.mutex);
  own.core = own.core_to_return_to.exchange(kNoCore);
  move(::pthread_self(), own.core);
}

// The next one after the caller's, so that several teams do not all pick the same.
int CoreLending::unused_core() const {
  cpu_set_t unused{};
  if (::sched_getaffinity(0, sizeof unused, &unused) != 0) return kNoCore;
  for (const Thread& each : threads_) CPU_CLR(each.core, &unused);
  const int own_core = ::sched_getcpu();
  for (int step = 1; step < CPU_SETSIZE; ++step) {
    const int core = (own_core + step) % CPU_SETSIZE;
    if (CPU_ISSET(core, &unused)) return core;
  }
  return kNoCore;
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
