#pragma once

#include "base/json.h"
#include "observe/outage.h"

namespace grappe {

// In Prometheus' text format, from a run's overview. An agent speaks for the workers at its own
// address, and only the leader for the run, so that sums over all agents count nothing twice.
std::string prometheus_text(const Json& overview, const std::string& host,
                            const std::string& address, bool leads, const Problems& problems);

}  // namespace grappe
