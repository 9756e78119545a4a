// Works as a token bucket: credit accrues at the rate of the duty cycle, and kernels spend it.
#include "runtime/duty_cycler.h"

#include <algorithm>
#include <thread>

#include "base/stopwatch.h"

namespace grappe {
namespace {

// The host waits for the device after this much work, which leaves a GPU a gap of microseconds.
constexpr double kSliceSeconds = 0.005;
// Time spent waiting for peers counts as rest, but only this far back.
constexpr double kCreditWindowSeconds = 0.25;
constexpr double kMaxSleepSeconds = 0.05;

}  // namespace

void DutyCycler::run(const KernelRun& kernels, bool may_rest) {
  const bool all_runs_timed = runs_ == timed_runs_;
  ++runs_;
  if (all_runs_timed) {
    accrue_credit();
    if (may_rest) rest();
  }
  clock_->time(kernels);
  const auto untimed = static_cast<double>(runs_ - timed_runs_);
  if (!may_rest || !telemetry_.is_governed) return;
  // Assumes that each untimed run takes the mean time of the timed ones.
  const bool is_within_slice = untimed * busy_s_ < kSliceSeconds * static_cast<double>(timed_runs_);
  if (is_within_slice) return;
  heartbeat_.waiting([&] { device_.synchronize(); });
  busy_s();
}

double DutyCycler::busy_s() {
  const double more_s = clock_->seconds() - busy_s_;
  timed_runs_ = runs_;
  telemetry_.busy_s += more_s;
  credit_s_ = telemetry_.is_governed ? credit_s_ - more_s : 0;
  accrue_credit();
  busy_s_ += more_s;
  return busy_s_;
}

void DutyCycler::accrue_credit() {
  const double duty = telemetry_.duty;
  const Stopwatch elapsed = std::exchange(since_accrual_, {});
  const double earned_s = duty * elapsed.seconds();
  credit_s_ = duty < 1 ? std::min(credit_s_ + earned_s, duty * kCreditWindowSeconds) : 0;
}

// Sleeps in short intervals, since the duty cycle may rise meanwhile.
void DutyCycler::rest() {
  heartbeat_.is_resting = true;
  while (credit_s_ < 0) {
    const Stopwatch asleep;
    const std::chrono::duration<double> length(
        std::min(-credit_s_ / telemetry_.duty, kMaxSleepSeconds));
    heartbeat_.waiting([&] { std::this_thread::sleep_for(length); });
    rest_s_ += asleep.seconds();
    telemetry_.rest_s += asleep.seconds();
    accrue_credit();
  }
  heartbeat_.is_resting = false;
}

}  // namespace grappe
