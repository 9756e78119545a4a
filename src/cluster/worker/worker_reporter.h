#pragma once

#include "cluster/worker/agent_link.h"
#include "io/fence.h"
#include "io/network.h"

namespace grappe {

// Passes a worker's findings to its agent, and its figures to the generation's folder.
class WorkerReporter : public HealthReporter {
 public:
  WorkerReporter(AgentLink& link, const RankAssignment& assignment, Fence fence,
                 NetworkInterface interface)
      : link_(link),
        assignment_(assignment),
        fence_(std::move(fence)),
        interface_(std::move(interface)) {}

  std::string name_of_worker(int rank) const override;
  void report_sick(const std::string& reason) override;
  void report_straggler(const Straggler& straggler) override;
  void report_network(RunLog& log, const std::string& transport, double bytes_per_s) override;
  void report_workers(std::vector<WorkerFigures> workers) override;

 private:
  AgentLink& link_;
  const RankAssignment& assignment_;
  Fence fence_;
  NetworkInterface interface_;
  std::optional<NetworkFigures> network_;
};

}  // namespace grappe
