// What the commands that change a live run share: checking that it is live, and waiting for its
// leader to act.
#pragma once

#include <functional>
#include <string>

#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"

namespace grappe::cli {

// A phrase that follows "the run", such as "is training" or "has failed: WHY".
std::string condition_of(const RunStatus& status);

// Rejects a run that is not live.
RunStatus require_live(const RunDirectory& run);

// Repeats the request until `is_done` holds or the run ends, and returns that status. Throws if the
// run has failed or was interrupted.
RunStatus ask_until(const RunDirectory& run, const OwnerRequest& request,
                    const std::function<bool(const RunStatus&)>& is_done);

}  // namespace grappe::cli
