// Tests the CPU's thread pool, also with more threads than cores.
#include "backend/cpu/thread_team.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

namespace grappe::test {
namespace {

std::vector<int> allowed_cores() {
  cpu_set_t set{};
  ::sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

TEST(ThreadTeam, RunsEachItemOnceInJobAfterJob) {
  const cpu::ThreadTeam team(5);
  for (int64_t job = 0; job < 3000; ++job) {
    std::vector<int> calls(job % 13);
    team.for_each(std::ssize(calls), [&](int64_t item, int /*thread*/) { ++calls[item]; });
    ASSERT_EQ(std::ranges::count(calls, 1), std::ssize(calls));
  }
}

// Sleeping items look descheduled, so the threads also lend their cores here.
TEST(ThreadTeam, ItemsThatWaitForEachOtherRunInOrderAndKeepTheirAffinity) {
  const std::vector<int> cores = allowed_cores();
  const cpu::ThreadTeam team(4);
  std::atomic<int64_t> done = 0;
  std::vector<int64_t> order;
  team.for_each(200, [&](int64_t item, int thread) {
    team.await(done, item, thread);
    std::this_thread::sleep_for(std::chrono::microseconds(300));
    order.push_back(item);
    team.publish(done, item + 1, thread);
  });
  EXPECT_EQ(order.size(), 200);
  EXPECT_TRUE(std::ranges::is_sorted(order));
  EXPECT_EQ(allowed_cores(), cores);
}

// A job of two items that wait for each other would hang if the sleeping threads were not woken.
TEST(ThreadTeam, WakesItsThreadsAfterAPause) {
  const cpu::ThreadTeam team(2);
  for (int job = 0; job < 5; ++job) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::atomic<int64_t> second_has_begun = 0;
    std::array<int, 2> threads{};
    team.for_each(2, [&](int64_t item, int thread) {
      threads[item] = thread;
      if (item == 1) team.publish(second_has_begun, 1, thread);
      team.await(second_has_begun, 1, thread);
    });
    EXPECT_NE(threads[0], threads[1]);
  }
}

}  // namespace
}  // namespace grappe::test
