// Detects a run that has long lacked machines, its store or a leader. None of those comes back
// within one Slurm job.
#pragma once

#include "base/stopwatch.h"
#include "checkpoint/run_directory.h"
#include "cluster/control/run_status.h"
#include "io/console.h"

namespace grappe::slurm {

class StallDetector {
 public:
  explicit StallDetector(double timeout_s) : timeout_s_(timeout_s) {}

  // Returns why the run is stalled, or an empty string. Call it every few seconds.
  std::string check(const RunStatus& status, const RunDirectory& directory);

 private:
  double timeout_s_;
  double written_ = 0;  // when status.json was last written
  Stopwatch since_check_;
  Stopwatch since_healthy_;
  Stopwatch since_leader_seen_;
};

}  // namespace grappe::slurm
