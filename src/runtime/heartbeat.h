// Publishes what a worker is doing, for the watchdog thread that checks whether it is stuck.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace grappe {

struct Heartbeat {
  std::atomic<int> waits = 0;     // above 0 while the main thread waits for a peer, device or disk
  std::atomic<int64_t> step = 0;  // the step in progress; 0 between steps
  std::atomic<int64_t> finished_steps = 0;  // by this process
  std::atomic<float> fraction_done = 0;     // the finished fraction of the running program
  std::atomic<bool> is_saving = false;
  std::atomic<bool> is_resting = false;  // sleeping to keep to its duty cycle

  // Calls `wait`, and counts the worker as waiting until it returns or throws.
  template <class Wait>
  auto waiting(const Wait& wait) {
    ++waits;
    const auto end = [](Heartbeat* heartbeat) { --heartbeat->waits; };
    const std::unique_ptr<Heartbeat, decltype(end)> guard(this, end);
    return wait();
  }
};

}  // namespace grappe
