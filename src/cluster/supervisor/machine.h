// The entry point of `grappe train` on one machine.
#pragma once

#include "base/error.h"
#include "cluster/supervisor/dashboard.h"
#include "config/run_config.h"

namespace grappe {

// Starts, resumes or joins the run, and returns when this machine leaves it. The caller must have
// no other thread.
ExitCode run_machine(const RunConfig& config, std::optional<int> workers,
                     const OpenDashboard& open_dashboard);

}  // namespace grappe
