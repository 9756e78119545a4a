// The options of `grappe submit`, which runs a training job on Slurm or Kubernetes.
#pragma once

#include "config/run_config.h"
#include "io/command.h"

namespace grappe {

enum class Scheduler { slurm, k8s };
std::string name_of(Scheduler scheduler);

// An empty string stands for the scheduler's default.
struct Submission {
  Scheduler scheduler = Scheduler::slurm;
  std::string file;
  std::optional<std::string> folder;  // if `file` is a copy, where its relative paths start
  std::vector<std::string> overrides;
  int min_nodes = 1;
  int max_nodes = 1;
  // These four are per node.
  std::optional<int> workers;
  std::optional<int> gpus;
  std::optional<int> cpus;
  std::string memory;
  int grace_s = 300;

  // For Slurm.
  std::string partition;
  std::string account;
  std::string qos;
  std::string time;
  std::string extra_partition;
  std::string extra_qos;
  std::vector<std::string> options;

  // For Kubernetes. On Slurm, `image` is an Apptainer image.
  std::string image;
  std::string volume;  // CLAIM[:PATH]
  std::string name_space;
  std::string priority_class;
  std::string queue;
  std::string etcd_image;
  std::string pod_patch;  // a file
  std::optional<int> user;

  // Parses "4", or a range such as "2:8".
  void set_nodes(const std::string& text);
  int workers_per_machine() const { return workers.value_or(gpus.value_or(1)); }
  // The options of `grappe train` that all nodes share.
  Command train_options() const;
  // Loads the run file. Paths in the result are absolute.
  RunConfig load() const;
  // Like load(), but also checks all that can be checked on the submitting machine. If GPUs are
  // requested, run.device "auto" becomes "cuda".
  RunConfig settle();
  bool needs_own_store(const RunConfig& config) const {
    return config.cluster.store.endpoints.empty() && (max_nodes > 1 || scheduler == Scheduler::k8s);
  }
};

// The largest number of workers up to `limit` that the run file's [parallel] and [cluster] allow,
// or 0 if there is none.
int suitable_workers(const RunConfig& config, int limit);

Command set_options(std::span<const std::string> settings);

}  // namespace grappe
