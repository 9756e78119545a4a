#include "runtime/duty_cycler.h"

#include <algorithm>
#include <thread>

#include "base/stopwatch.h"

namespace grappe {
namespace {

// The host waits for the device after this much work, which leaves a GPU a gap of microseconds.
constexpr double kSliceSeconds = 0.005;
// Waiting for peers counts as rest, as far as it is no longer ago than this.
constexpr double kMemorySeconds = 0.25;
constexpr double kNapSeconds = 0.05;

}  // namespace

void DutyCycler::run(const KernelRun& kernels, bool may_rest) {
  if (runs_++ == timed_runs_) {
    earn();
    if (may_rest) rest();
  }
  clock_->time(kernels);
  const auto untimed = static_cast<double>(runs_ - timed_runs_);
  if (!may_rest || !telemetry_.is_governed ||
      untimed * busy_s_ < kSliceSeconds * static_cast<double>(timed_runs_))
    return;
  heartbeat_.waiting([&] { device_.synchronize(); });
  busy_s();
}

double DutyCycler::busy_s() {
  const double more_s = clock_->seconds() - busy_s_;
  timed_runs_ = runs_;
  telemetry_.busy_s += more_s;
  credit_s_ = telemetry_.is_governed ? credit_s_ - more_s : 0;
  earn();
  return busy_s_ += more_s;
}

void DutyCycler::earn() {
  const double duty = telemetry_.duty;
  const double earned_s = duty * std::exchange(since_earning_, {}).seconds();
  credit_s_ = duty < 1 ? std::min(credit_s_ + earned_s, duty * kMemorySeconds) : 0;
}

// In naps, since the duty may rise meanwhile.
void DutyCycler::rest() {
  heartbeat_.is_resting = true;
  for (; credit_s_ < 0; earn()) {
    const Stopwatch nap;
    const std::chrono::duration<double> length(std::min(-credit_s_ / telemetry_.duty, kNapSeconds));
    heartbeat_.waiting([&] { std::this_thread::sleep_for(length); });
    rest_s_ += nap.seconds();
    telemetry_.rest_s += nap.seconds();
  }
  heartbeat_.is_resting = false;
}

}  // namespace grappe
