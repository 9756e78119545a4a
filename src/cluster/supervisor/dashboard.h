// The agent's interface to the server that shows its run. dashboard/ implements it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "checkpoint/run_directory.h"
#include "observe/outage.h"

namespace grappe {

class Dashboard : public Interface<Dashboard> {
 public:
  // Empty where nothing is served.
  virtual const std::string& url() const = 0;
  // Passes the agent's own state for the metrics, since the run directory may be unreachable.
  virtual void set_agent_state(bool leads, const Problems& problems) = 0;
};

// `agent_address` is that of this machine's PeerServer, by which the status names it.
using OpenDashboard = std::function<std::unique_ptr<Dashboard>(const RunDirectory&,
                                                               const std::string& agent_address)>;

}  // namespace grappe
