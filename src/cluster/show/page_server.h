#pragma once

#include <memory>

#include "config/run_config.h"
#include "observe/outage.h"
#include "state/run_directory.h"

namespace grappe {

// Serves the page and Prometheus' metrics on threads of its own, which only read the run directory,
// and only when asked.
class PageServer {
 public:
  // `agent_address` is that of this machine's PeerServer, by which the status names it.
  PageServer(const RunConfig& config, const RunDirectory& directory,
             const std::string& agent_address);
  PageServer(const PageServer&) = delete;
  PageServer& operator=(const PageServer&) = delete;
  ~PageServer();

  // Empty where nothing is served.
  const std::string& url() const { return url_; }
  // What its agent knows, for the metrics: the run directory may be out of reach.
  void set_facts(bool leads, const Problems& problems);

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
  std::string url_;
};

// Rejects an address that cannot be had, before the run takes its directory. Starts no thread.
void check_listen_address(const ListenAddress& address);

}  // namespace grappe
