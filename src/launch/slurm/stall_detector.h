#pragma once

#include "base/stopwatch.h"
#include "checkpoint/run_directory.h"
#include "cluster/control/run_status.h"
#include "io/console.h"

namespace grappe::slurm {

// Finds a run that has lacked machines, its store or a leader for long. Within one job none of them
// comes back.
class StallDetector {
 public:
  explicit StallDetector(double timeout_s) : timeout_s_(timeout_s) {}

  // Why it is stalled; empty if it is not.
  std::string look(const RunStatus& status, const RunDirectory& directory);

 private:
  double timeout_s_;
  std::filesystem::file_time_type written_;  // of the status
  Stopwatch since_look_;
  Stopwatch since_sound_;
  Stopwatch since_leader_;
};

}  // namespace grappe::slurm
