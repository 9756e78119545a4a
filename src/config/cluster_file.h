// Describes the hardware of a cluster for the cost model, from a GPU preset or a TOML file.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace grappe {

// The bandwidth and latency that one worker gets, in each direction.
struct Link {
  double bytes_per_s = 0;
  double latency_s = 0;
};

// What one worker's device and links achieve.
struct Rates {
  double peak_flops = 0;  // 0: unknown
  double matmul_flops = 0;
  double attention_flops = 0;
  double memory_bytes_per_s = 0;
  double copy_bytes_per_s = 0;        // from the training state into a snapshot in host memory
  double offload_bytes_per_s = 25e9;  // to or from pinned memory, as 16 lanes of PCIe 4 reach
  double launch_s = 0;
  Link within_machine{};
  Link between_machines{};
  int workers_per_machine = 8;
  // Machines in one pod reach each other at the full rate. Beyond it, that is divided by this.
  int machines_per_pod = 1'000'000;
  double oversubscription = 1;
  // How long kernels are held up for each second of a transfer beside them. It is 1 where the same
  // cores compute and communicate.
  double compute_lost_to_transfers = 0;
  // The part of the rates for matmuls and attention, which are those of a benchmark's best shape,
  // that a device keeps up over a whole step.
  double sustained = 1;
  double grouped_matmul_fraction = 1;  // of matmul_flops
  double own_attention_fraction = 1;   // of attention_flops, over a part of the queries
  double delta_rule_fraction = 1;      // of attention_flops
  double speed_deviation = 0;          // between devices, as a fraction
};

struct Reliability {
  // The Llama 3 report counts 419 unplanned interruptions on 2,048 machines in 54 days.
  double node_mtbf_hours = 2048.0 * 54 * 24 / 419;
  double restart_s = 60;        // from noticing a failure to training again
  double disk_bytes_per_s = 0;  // of the whole cluster; 0 means 1 GB/s per machine
};

// A cluster of GPUs to plan for. It need not exist.
struct ClusterDescription {
  std::string preset;
  std::string gpu_name{};  // the preset's, unless the file describes another GPU
  int sm_version = 0;
  int nodes = 1;
  int64_t memory_bytes = 0;       // free on each GPU
  int64_t host_memory_bytes = 0;  // of each machine
  Rates rates{};
  Reliability reliability{};
};

std::string preset_names();
// Looks a preset up by name, ignoring case.
std::optional<ClusterDescription> cluster_preset(std::string_view name);
// Looks a preset up by the driver's name for the GPU.
std::optional<ClusterDescription> preset_of_gpu(std::string_view model);
ClusterDescription parse_cluster_file(std::string_view text, const std::string& origin);
// `argument` is the path of a cluster file, or the name of a preset.
ClusterDescription load_cluster(const std::string& argument);

}  // namespace grappe
