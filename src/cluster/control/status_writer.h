#pragma once

#include "checkpoint/run_directory.h"
#include "cluster/control/run_status.h"
#include "cluster/coordinator/leader.h"

namespace grappe {

// What the leader knows. The view must have a directive.
PublishedStatus describe_run(const StoreView& view, const RankAssignment& assignment,
                             const RunConfig& config);
void write_status(const RunDirectory& directory, const Fence& fence, PublishedStatus status);

}  // namespace grappe
