// An agent writes the time into a file each second, so that a scheduler's liveness probe can see
// that it is alive.
#pragma once

#include <optional>

#include "base/stopwatch.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {

constexpr const char* kLivenessVariable = "GRAPPE_HEARTBEAT";

// The file that kLivenessVariable names.
class LivenessFile {
 public:
  // Writes the time. Never throws: the probe will notice a write that fails.
  void beat();
  // The seconds since the last beat(), or nullopt before the first.
  std::optional<double> age_s() const;

 private:
  Path path_ = environment(kLivenessVariable);
  std::optional<Stopwatch> since_beat_;
};

}  // namespace grappe
