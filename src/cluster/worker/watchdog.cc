// A worker is stuck if it neither runs nor waits, or if a step takes far longer than any before.
#include "cluster/worker/watchdog.h"

#include <algorithm>

namespace grappe {

std::optional<ExitReason> Watchdog::look(const Heartbeat& heartbeat, double seconds, bool has_run) {
  const bool is_waiting = heartbeat.waits > 0;
  idle_s_ = (has_run || is_waiting) ? 0 : idle_s_ + seconds;
  if (idle_s_ > timeout_s_) {
    return ExitReason{
        ExitReason::Kind::crashed,
        fmt::format("is stuck: for {:.0f} s it has neither run nor waited for a peer", idle_s_)};
  }

  // Read before the step, so that a step which has just ended is not judged by an older limit.
  const bool has_finished_a_step = heartbeat.finished_steps > 0;
  if (const int64_t step = heartbeat.step; step != step_) {
    longest_step_s_ = std::max(longest_step_s_, step_s_);
    step_ = step;
    step_s_ = 0;
  } else if (step != 0 && !heartbeat.is_saving && !heartbeat.is_resting) {
    step_s_ += seconds;
  }
  if (!has_finished_a_step) return std::nullopt;
  // A waiting worker has twice the timeout, so that the one it waits for is blamed first.
  const double limit_s = std::max(3 * timeout_s_, 20 * longest_step_s_) * (is_waiting ? 2 : 1);
  if (step_s_ <= limit_s) return std::nullopt;
  return ExitReason{
      is_waiting ? ExitReason::Kind::lost_peer : ExitReason::Kind::crashed,
      fmt::format("{} in step {} for {:.0f} s, far longer than any step before",
                  is_waiting ? "has waited for a peer or its device" : "is stuck: it has been busy",
                  step_, step_s_)};
}

}  // namespace grappe
