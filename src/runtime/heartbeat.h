#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace grappe {

// What a worker is at, for a thread that watches whether it is stuck.
struct Heartbeat {
  std::atomic<int> waits = 0;     // above 0 while the main thread waits for a peer, device or disk
  std::atomic<int64_t> step = 0;  // under way; 0 between steps
  std::atomic<float> share_done = 0;  // of the program that is being run
  std::atomic<bool> is_saving = false;
  std::atomic<bool> is_resting = false;  // on the governor's word

  template <class Wait>
  auto waiting(const Wait& wait) {
    ++waits;
    const auto end = [](Heartbeat* heartbeat) { --heartbeat->waits; };
    const std::unique_ptr<Heartbeat, decltype(end)> guard(this, end);
    return wait();
  }
};

}  // namespace grappe
