// Times a worker's kernels, and sleeps between them to keep to the duty cycle that the power
// governor sets.
#pragma once

#include "backend/device.h"
#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/heartbeat.h"
#include "runtime/telemetry.h"

namespace grappe {

class DutyCycler {
 public:
  DutyCycler(Device& device, Telemetry& telemetry, Heartbeat& heartbeat)
      : device_(device),
        clock_(device.make_clock()),
        telemetry_(telemetry),
        heartbeat_(heartbeat) {}

  // If `may_rest` is false, any sleep that is due is deferred to a later call.
  void run(const KernelRun& kernels, bool may_rest);
  // The total time of the kernels that have finished.
  double busy_s();
  double rest_s() const { return rest_s_; }

 private:
  void accrue_credit();
  void rest();

  Device& device_;
  std::unique_ptr<WorkClock> clock_;
  Telemetry& telemetry_;
  Heartbeat& heartbeat_;
  double busy_s_ = 0;
  double rest_s_ = 0;
  int64_t runs_ = 0;
  int64_t timed_runs_ = 0;  // those in busy_s_
  double credit_s_ = 0;     // how long it may compute before it must sleep
  Stopwatch since_accrual_;
};

}  // namespace grappe
