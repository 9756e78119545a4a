// Builds the run's status from the leader's view of the store, and writes it to status.json.
#pragma once

#include "checkpoint/run_directory.h"
#include "cluster/control/run_status.h"
#include "cluster/coordinator/leader.h"

namespace grappe {

// The view must have a directive.
PublishedStatus describe_run(const StoreView& view, const RankAssignment& assignment,
                             const RunConfig& config);
void write_status(const RunDirectory& directory, const WriteFence& fence, PublishedStatus status);

}  // namespace grappe
