#pragma once

#include <utility>

#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/telemetry.h"

namespace grappe {

// A worker's mean power, from one call to the next. NaN where it is not measured.
class PowerMeter {
 public:
  explicit PowerMeter(const Telemetry& telemetry)
      : telemetry_(telemetry), joules_(telemetry.joules) {}

  double take_watts() {
    const double seconds = std::exchange(since_, {}).seconds();
    const double joules = telemetry_.joules;
    const double used = joules - std::exchange(joules_, joules);
    // The agent reads ten times a second, which is too coarse for a short step.
    const double watts = telemetry_.watts;
    return seconds < 1 || std::isnan(watts) ? watts : used / seconds;
  }

 private:
  const Telemetry& telemetry_;
  double joules_;
  Stopwatch since_;
};

}  // namespace grappe
