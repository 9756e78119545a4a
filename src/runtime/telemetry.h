#pragma once

#include <atomic>
#include <cmath>

#include "runtime/hardware.h"

namespace grappe {

// What a worker and its agent's governor tell each other, in memory that they share. NaN stands for
// what is not measured.
struct Telemetry {
  // From the agent.
  std::atomic<bool> is_governed = false;
  std::atomic<double> duty = 1;     // the most of the time for which the worker may compute
  std::atomic<double> watts = NAN;  // its part of its zone's
  std::atomic<double> joules = 0;   // likewise, and ever growing
  std::atomic<double> celsius = NAN;
  std::atomic<double> throttle = NAN;  // a Throttle
  std::atomic<double> budget_w = 0;    // of the whole run
  std::atomic<double> power_duty = 1;  // these two as in the machine's Governor
  std::atomic<bool> wants_power = false;

  // From the worker.
  std::atomic<double> busy_s = 0;  // these two ever growing
  std::atomic<double> rest_s = 0;
  std::atomic<double> budget_share = 0;
};

static_assert(std::atomic<double>::is_always_lock_free);

// One for each device that a machine can have, shared with the processes that are forked later.
using TelemetryTable = std::array<Telemetry, kMaxLocalWorkers>;
std::shared_ptr<TelemetryTable> make_shared_telemetry();

}  // namespace grappe
