#pragma once

#include "backend/device.h"
#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/heartbeat.h"
#include "runtime/telemetry.h"

namespace grappe {

// Times a worker's kernels, and rests between them so that it keeps to its duty.
class DutyCycler {
 public:
  DutyCycler(Device& device, Telemetry& telemetry, Heartbeat& heartbeat)
      : device_(device),
        clock_(device.make_clock()),
        telemetry_(telemetry),
        heartbeat_(heartbeat) {}

  // Rest that it may not take now, it takes later.
  void run(const KernelRun& kernels, bool may_rest);
  // Of the kernels that are done.
  double busy_s();
  double rest_s() const { return rest_s_; }

 private:
  void earn();
  void rest();

  Device& device_;
  std::unique_ptr<WorkClock> clock_;
  Telemetry& telemetry_;
  Heartbeat& heartbeat_;
  double busy_s_ = 0;
  double rest_s_ = 0;
  int64_t runs_ = 0;
  int64_t timed_runs_ = 0;  // those in busy_s_
  double credit_s_ = 0;     // for which it may still compute
  Stopwatch since_earning_;
};

}  // namespace grappe
