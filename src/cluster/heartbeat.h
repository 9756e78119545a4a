#pragma once

#include <optional>

#include "base/console.h"
#include "base/system.h"

namespace grappe {

constexpr const char* kHeartbeatVariable = "GRAPPE_HEARTBEAT";

// The file that the variable names, into which an agent writes the time each second for a
// scheduler's probes.
class Heartbeat {
 public:
  // Never throws: it is for the probe to find it missing.
  void beat();
  // Nothing before the first.
  std::optional<double> age_s() const;

 private:
  Path path_ = environment(kHeartbeatVariable);
  std::optional<Stopwatch> since_beat_;
};

}  // namespace grappe
