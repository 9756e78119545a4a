// Defines the values that a worker and its agent's device monitor exchange through shared memory.
#pragma once

#include <atomic>
#include <cmath>

#include "runtime/hardware.h"

namespace grappe {

// NaN stands for a value that is not measured.
struct Telemetry {
  // From the agent.
  std::atomic<bool> is_governed = false;
  std::atomic<double> duty = 1;     // the largest fraction of the time that it may compute
  std::atomic<double> watts = NAN;  // the worker's part of its zone's power
  std::atomic<double> joules = 0;   // likewise for energy; cumulative
  std::atomic<double> celsius = NAN;
  std::atomic<double> throttle = NAN;  // a Throttle
  std::atomic<double> budget_w = 0;    // of the whole run
  std::atomic<double> power_duty = 1;  // these two as in the machine's PowerGovernor
  std::atomic<bool> wants_power = false;

  // From the worker.
  std::atomic<double> busy_s = 0;  // these two are cumulative
  std::atomic<double> rest_s = 0;
  std::atomic<double> budget_fraction = 0;  // its fraction of the run's power budget
};

static_assert(std::atomic<double>::is_always_lock_free);

// One for each device that a machine can have, shared with the processes that are forked later.
using TelemetryTable = std::array<Telemetry, kMaxLocalWorkers>;
std::shared_ptr<TelemetryTable> make_shared_telemetry();

}  // namespace grappe
