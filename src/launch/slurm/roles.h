#pragma once

#include "base/error.h"
#include "launch/slurm/slurm.h"

// What runs inside the jobs.

namespace grappe::slurm {

// One start of the base job has a folder in the run's control/. These tell the other processes of
// it, of that job's id, and of its nodes.
constexpr const char* kFolderVariable = "GRAPPE_JOB_FOLDER";
constexpr const char* kBaseJobVariable = "GRAPPE_BASE_JOB";
constexpr const char* kHostsVariable = "GRAPPE_JOB_HOSTS";

// Files in that folder. The batch process changes the first twice a second, and a node that is
// warned of the time limit makes the second.
constexpr const char* kBatchHeartbeatFile = "pulse";
constexpr const char* kOutOfTimeFile = "out-of-time";

// Writes over a file in place, which takes no new space. Returns whether it could.
bool overwrite(const Path& path, const std::string& text);

constexpr int kBadInput = static_cast<int>(ExitCode::bad_input);
constexpr int kStopped = static_cast<int>(ExitCode::stopped);

inline ExitCode as_exit_code(int code) {
  const bool is_unfit = code == static_cast<int>(ExitCode::unfit);
  return code == 0 || code == kBadInput || code == kStopped || is_unfit
             ? static_cast<ExitCode>(code)
             : ExitCode::failed;
}

// On a job's first node. It starts a task on each, and requeues the job while there is more to do.
ExitCode run_batch(const Submission& submission, bool is_extra);
// On each node: `grappe train`, and perhaps a member of etcd.
ExitCode run_node(const Submission& submission, bool is_extra);

}  // namespace grappe::slurm
