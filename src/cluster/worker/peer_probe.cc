// A machine that fails to answer is called again until it answers, a step ends, or the limit
// passes.
#include "cluster/worker/peer_probe.h"

#include <condition_variable>

#include "base/error.h"

namespace grappe {
namespace {

// In a row. This gives the network about as long as the watchdog gives a step that waits.
constexpr int kFailuresUntilUnreachable = 6;

}  // namespace

PeerProbe::PeerProbe(std::vector<std::string> addresses, const Heartbeat& heartbeat,
                     double timeout_s, Ping ping, OnUnreachable on_unreachable)
    : addresses_(std::move(addresses)),
      heartbeat_(heartbeat),
      timeout_s_(timeout_s),
      ping_(std::move(ping)),
      on_unreachable_(std::move(on_unreachable)) {
  if (!addresses_.empty()) thread_ = std::jthread([this](const auto& stop) { watch(stop); });
}

void PeerProbe::watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any pause;
  const std::chrono::duration<double> interval(timeout_s_);
  const auto is_stopped = [&] { return stop.stop_requested(); };

  size_t next = 0;
  int failures = 0;
  for (int64_t steps = 0; !pause.wait_for(lock, stop, interval, is_stopped);) {
    if (const int64_t now = heartbeat_.finished_steps; now != steps) {
      steps = now;
      failures = 0;
      continue;
    }
    try {
      ping_(addresses_[next]);
      next = (next + 1) % addresses_.size();
      failures = 0;
    } catch (const PeerError& error) {
      if (++failures == kFailuresUntilUnreachable) return on_unreachable_(error.what());
    }
  }
}

}  // namespace grappe
