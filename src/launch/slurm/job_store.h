#pragma once

#include "base/stopwatch.h"
#include "config/run_config.h"
#include "io/command.h"
#include "io/console.h"

namespace grappe::slurm {

// The etcd that a job runs on its first node, or its first three. Its members find each other
// through the job's folder, which only the owner can enter.
class JobStore {
 public:
  // `task` counts the base job's nodes, and is -1 elsewhere.
  JobStore(Path folder, int nodes, int task, const ClusterSection& cluster);

  bool is_member() const { return data_.has_value(); }
  // Call until it gives the --set values of its clients.
  std::optional<std::vector<std::string>> form();
  // Starts this node's member again if it has ended, as it does on a signal to the whole job.
  void tend();
  // Quicker than its own way of ending, and as safe.
  void restart();

 private:
  Path member_file(int task) const { return folder_ / fmt::format("member-{}.json", task); }

  Path folder_;
  int members_;
  int task_;
  std::optional<TemporaryFolder> data_;
  std::vector<File> held_ports_;  // until etcd takes them
  Command command_;
  std::optional<File> log_;
  std::optional<ChildProcess> etcd_;
  Stopwatch since_start_;
};

}  // namespace grappe::slurm
