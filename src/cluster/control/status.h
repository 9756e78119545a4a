// Reads a run's status from status.json, which the leader keeps up to date, and from the metrics.
// So `grappe status` needs neither the store nor a network route to the cluster.
#pragma once

#include "checkpoint/run_directory.h"
#include "cluster/control/run_status.h"
#include "observe/history.h"

namespace grappe {

constexpr double kStatusSeconds = 2;  // how often the leader rewrites status.json

// Returns the current status. Goodput is computed only with a `history`, which is refreshed.
RunStatus read_status(const RunDirectory& directory, History* history = nullptr);
// Like read_status(). If neither a lock nor the clock shows whether the run is live, it waits a few
// seconds to see whether the leader writes.
RunStatus confirm_status(const RunDirectory& directory, History* history = nullptr);
// Rejects a directory that a live run of another `cluster` uses, even if its lock is not visible.
void require_no_other_run(const RunDirectory& directory, const std::string& cluster);
// Returns nullopt on any error. It is for processes that supervise a run, and must outlive its
// storage failures.
std::optional<RunStatus> try_read_status(const RunDirectory& directory);
// Whether the status was written since the directory was last claimed.
bool is_status_of_claim(const RunDirectory& directory);

}  // namespace grappe
