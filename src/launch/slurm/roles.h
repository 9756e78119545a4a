// The entry points that run inside Slurm jobs. The base job has the run's minimum number of nodes,
// and each further node is an extra job of its own.
#pragma once

#include "base/error.h"
#include "launch/slurm/slurm.h"

namespace grappe::slurm {

// Each start of the base job has a folder in the run's control/. These environment variables give
// the other processes that folder, the base job's id, and its hosts.
constexpr const char* kFolderVariable = "GRAPPE_JOB_FOLDER";
constexpr const char* kBaseJobVariable = "GRAPPE_BASE_JOB";
constexpr const char* kHostsVariable = "GRAPPE_JOB_HOSTS";

// Files in that folder. The batch process rewrites the first twice a second. A node creates the
// second when Slurm warns it of the time limit.
constexpr const char* kBatchHeartbeatFile = "heartbeat";
constexpr const char* kOutOfTimeFile = "out-of-time";

// Overwrites a file in place, which needs no new disk space. Returns whether it succeeded.
bool overwrite(const Path& path, const std::string& text);

constexpr int kBadInput = static_cast<int>(ExitCode::bad_input);
constexpr int kStopped = static_cast<int>(ExitCode::stopped);

inline ExitCode as_exit_code(int code) {
  const bool is_unfit = code == static_cast<int>(ExitCode::unfit);
  const bool is_known = code == 0 || code == kBadInput || code == kStopped || is_unfit;
  return is_known ? static_cast<ExitCode>(code) : ExitCode::failed;
}

// Runs on a job's first node. Starts a task on each node, and requeues the job while work remains.
ExitCode run_batch(const Submission& submission, bool is_extra);
// Runs on each node. Starts `grappe train`, and on some nodes a member of etcd.
ExitCode run_node(const Submission& submission, bool is_extra);

}  // namespace grappe::slurm
