#pragma once

#include <optional>

#include "base/stopwatch.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {

constexpr const char* kLivenessVariable = "GRAPPE_HEARTBEAT";

// The file that the variable names, into which an agent writes the time each second for a
// scheduler's probes.
class LivenessFile {
 public:
  // Never throws: it is for the probe to find it missing.
  void beat();
  // Nothing before the first.
  std::optional<double> age_s() const;

 private:
  Path path_ = environment(kLivenessVariable);
  std::optional<Stopwatch> since_beat_;
};

}  // namespace grappe
