// Serves a run's dashboard and its Prometheus metrics over HTTP.
#pragma once

#include <memory>

#include "checkpoint/run_directory.h"
#include "cluster/supervisor/dashboard.h"
#include "config/run_config.h"
#include "observe/outage.h"

namespace grappe {

// It has its own threads, which never write to the run directory, and read it only on request.
class PageServer : public Dashboard {
 public:
  PageServer(const RunConfig& config, const RunDirectory& directory,
             const std::string& agent_address);
  ~PageServer() override;

  const std::string& url() const override { return url_; }
  void set_agent_state(bool leads, const Problems& problems) override;

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
  std::string url_;
};

// Rejects an address that cannot be bound. Call it before the run claims its directory. It starts
// no thread.
void check_listen_address(const ListenAddress& address);

}  // namespace grappe
