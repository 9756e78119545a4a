// Formats a run's overview as Prometheus metrics.
#pragma once

#include "base/json.h"
#include "observe/outage.h"

namespace grappe {

// An agent reports only the workers at its own address, and only the leader reports the run, so
// sums over all agents count nothing twice.
std::string prometheus_text(const Json& overview, const std::string& host,
                            const std::string& address, bool leads, const Problems& problems);

}  // namespace grappe
