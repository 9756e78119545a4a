// What the commands that change a live run share: finding it live, and waiting for its leader.
#pragma once

#include <functional>
#include <string>

#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"

namespace grappe::cli {

// "is training", "has failed: WHY".
std::string condition_of(const RunStatus& status);

// Rejects a run that is not live.
RunStatus require_live(const RunDirectory& run);

// Repeats the request. Returns the status at which `is_done` held, or at which the run ended well.
RunStatus ask_until(const RunDirectory& run, const OwnerRequest& request,
                    const std::function<bool(const RunStatus&)>& is_done);

}  // namespace grappe::cli
