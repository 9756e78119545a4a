// Passes a worker's health findings to its agent, and its measurements to the generation's folder.
#pragma once

#include "cluster/worker/agent_link.h"
#include "cluster/worker/side_task.h"
#include "io/fence.h"
#include "io/network.h"

namespace grappe {

class WorkerReporter : public HealthReporter {
 public:
  WorkerReporter(AgentLink& link, const RankAssignment& assignment, WriteFence fence,
                 NetworkInterface interface)
      : link_(link),
        assignment_(assignment),
        fence_(std::move(fence)),
        interface_(std::move(interface)) {}

  std::string name_of_worker(int rank) const override;
  void report_faulty_device(const std::string& reason) override;
  void report_straggler(const Straggler& straggler) override;
  void report_network(RunLog& log, const std::string& transport, double bytes_per_s) override;
  void report_workers(std::vector<WorkerMetrics> workers) override;

 private:
  AgentLink& link_;
  const RankAssignment& assignment_;
  WriteFence fence_;
  NetworkInterface interface_;
  std::optional<NetworkMetrics> network_;
  SideTask writing_{fence_.folder().is_in_bucket()};
};

}  // namespace grappe
