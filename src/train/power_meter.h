// Measures a worker's mean power from one call to the next. It is NaN if there is no reading.
#pragma once

#include <utility>

#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/telemetry.h"

namespace grappe {

class PowerMeter {
 public:
  explicit PowerMeter(const Telemetry& telemetry)
      : telemetry_(telemetry), joules_(telemetry.joules) {}

  double take_watts() {
    const Stopwatch interval = std::exchange(since_, {});
    const double seconds = interval.seconds();
    const double joules = telemetry_.joules;
    const double used = joules - joules_;
    joules_ = joules;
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
