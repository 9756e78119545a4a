#pragma once

#include "config/run_config.h"
#include "io/command.h"

namespace grappe {

enum class Scheduler { slurm, k8s };
std::string name_of(Scheduler scheduler);

// What `submit` was asked for. Empty texts are the scheduler's defaults.
struct Submission {
  Scheduler scheduler = Scheduler::slurm;
  std::string file;
  std::optional<std::string> folder;  // that its paths are relative to, where it is a copy
  std::vector<std::string> overrides;
  int min_nodes = 1;
  int max_nodes = 1;
  std::optional<int> workers;  // these four of each node
  std::optional<int> gpus;
  std::optional<int> cpus;
  std::string memory;
  int grace_s = 300;

  std::string partition;
  std::string telemetry;
  std::string qos;
  std::string time;
  std::string extra_partition;
  std::string extra_qos;
  std::vector<std::string> options;

  std::string image;
  std::string volume;  // CLAIM[:PATH]
  std::string name_space;
  std::string priority_class;
  std::string queue;
  std::string etcd_image;
  std::string pod_patch;  // a file
  std::optional<int> user;

  // "4", or "2:8".
  void set_nodes(const std::string& text);
  int workers_per_machine() const { return workers.value_or(gpus.value_or(1)); }
  // The options of `grappe train` that all nodes share.
  Command train_options() const;
  // Paths in the result are absolute.
  RunConfig load() const;
  // Also checks all that can be checked from here. With GPUs, "auto" becomes "cuda".
  RunConfig settle();
  bool needs_own_store(const RunConfig& config) const {
    return config.cluster.store.endpoints.empty() && (max_nodes > 1 || scheduler == Scheduler::k8s);
  }
};

// The most workers up to `limit` that the run file's [parallel] and [cluster] allow; 0 if none.
int suitable_workers(const RunConfig& config, int limit);

Command set_options(std::span<const std::string> settings);

}  // namespace grappe
