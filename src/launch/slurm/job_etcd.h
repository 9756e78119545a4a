// Runs a Slurm job's own etcd, on its first node or its first three.
#pragma once

#include "base/stopwatch.h"
#include "config/run_config.h"
#include "io/command.h"
#include "io/console.h"

namespace grappe::slurm {

// The members find each other through files in the job's folder, which only the owner can enter.
class JobEtcd {
 public:
  // `task` is this node's index in the base job, or -1 in an extra job.
  JobEtcd(Path folder, int nodes, int task, const ClusterSection& cluster);

  bool is_member() const { return data_.has_value(); }
  // Poll this until it returns the --set values for etcd's clients.
  std::optional<std::vector<std::string>> form();
  // Restarts this node's member if it has exited, as it does on a signal to the whole job.
  void tend();
  // Kills the member and starts it again. That is faster than etcd's own shutdown, and as safe.
  void restart();

 private:
  Path member_file(int task) const { return folder_ / fmt::format("member-{}.json", task); }

  Path folder_;
  int members_;
  int task_;
  std::optional<TemporaryFolder> data_;
  std::vector<File> held_ports_;  // bound until etcd starts, to reserve them
  Command command_;
  std::optional<File> log_;
  std::optional<ChildProcess> etcd_;
  Stopwatch since_start_;
};

}  // namespace grappe::slurm
