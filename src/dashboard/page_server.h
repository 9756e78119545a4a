#pragma once

#include <memory>

#include "checkpoint/run_directory.h"
#include "cluster/supervisor/dashboard.h"
#include "config/run_config.h"
#include "observe/outage.h"

namespace grappe {

// Serves the page and Prometheus' metrics on threads of its own, which only read the run directory,
// and only when asked.
class PageServer : public Dashboard {
 public:
  PageServer(const RunConfig& config, const RunDirectory& directory,
             const std::string& agent_address);
  ~PageServer() override;

  const std::string& url() const override { return url_; }
  void set_facts(bool leads, const Problems& problems) override;

 private:
  class Routes;
  std::unique_ptr<Routes> routes_;
  std::string url_;
};

// Rejects an address that cannot be had, before the run takes its directory. Starts no thread.
void check_listen_address(const ListenAddress& address);

}  // namespace grappe
