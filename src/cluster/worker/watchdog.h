// Tells a worker that is stuck from one that is only slow, or that waits for another.
#pragma once

#include <optional>

#include "cluster/coordinator/membership.h"
#include "runtime/heartbeat.h"

namespace grappe {

class Watchdog {
 public:
  explicit Watchdog(double timeout_s) : timeout_s_(timeout_s) {}

  // Returns why the worker must exit, if it must. `seconds` have passed since the last call, and
  // `has_run` says whether the main thread used the CPU in that time. The reason's text is meant to
  // follow the worker's name.
  std::optional<ExitReason> look(const Heartbeat& heartbeat, double seconds, bool has_run);

 private:
  double timeout_s_;
  double idle_s_ = 0;
  int64_t step_ = 0;
  double step_s_ = 0;
  double longest_step_s_ = 0;  // among those that were seen; a short one may pass between two looks
};

}  // namespace grappe
