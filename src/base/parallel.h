// Runs a loop on several threads, for work that mostly waits for a network.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

namespace grappe {

// Calls work(index) for each index below `count`. After an exception no further call begins, and it
// is passed on once all threads have ended.
template <class Work>
void for_each_index(int64_t count, int threads, const Work& work) {
  std::atomic<int64_t> next = 0;
  const auto take_turns = [&] {
    try {
      for (int64_t index = next++; index < count; index = next++) work(index);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t thread = 1; thread < std::min<int64_t>(threads, count); ++thread)
    helpers.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace grappe
