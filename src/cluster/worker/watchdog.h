#pragma once

#include <optional>

#include "cluster/coordinator/membership.h"
#include "runtime/heartbeat.h"

namespace grappe {

// Tells a worker that is stuck from one that is slow, or that waits for another.
class Watchdog {
 public:
  explicit Watchdog(double timeout_s) : timeout_s_(timeout_s) {}

  // `seconds` have passed since the last look. `has_run`: the main thread used the processor in
  // that time. The reason reads on from the worker's name.
  std::optional<ExitReason> look(const Heartbeat& heartbeat, double seconds, bool has_run);

 private:
  double timeout_s_;
  double idle_s_ = 0;
  int64_t step_ = 0;
  double step_s_ = 0;
  std::optional<double> longest_step_s_;
};

}  // namespace grappe
