#pragma once

#include "base/error.h"
#include "cluster/supervisor/dashboard.h"
#include "config/run_config.h"

namespace grappe {

// This machine's part in the run: it starts it, resumes it or joins it, and returns when it leaves.
// The caller must have no other thread.
ExitCode run_machine(const RunConfig& config, std::optional<int> workers,
                     const OpenDashboard& open_dashboard);

}  // namespace grappe
