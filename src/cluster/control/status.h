#pragma once

#include "checkpoint/run_directory.h"
#include "cluster/control/run_status.h"
#include "observe/history.h"

// The leader keeps status.json up to date, and `grappe status` reads that and the metrics. So it
// needs neither the store nor a route to the cluster.

namespace grappe {

constexpr double kStatusSeconds = 2;  // after which a leader writes it again

// With the state and the step as they are now. Goodput needs a history, which is refreshed.
RunStatus read_status(const RunDirectory& directory, History* history = nullptr);
// Where neither a lock nor the clock shows whether a run is live, this waits a few seconds for its
// leader to write.
RunStatus confirm_status(const RunDirectory& directory, History* history = nullptr);
// Rejects a directory in which machines of another `cluster` are live, though no lock shows them.
void require_no_other_run(const RunDirectory& directory, const std::string& cluster);
// Nothing where it cannot be read, for those who watch over a run and must not end with it.
std::optional<RunStatus> try_read_status(const RunDirectory& directory);
// Whether it was written since the directory was last claimed.
bool is_status_of_claim(const RunDirectory& directory);

}  // namespace grappe
