#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"

namespace grappe {

// As one worker has it, in each direction.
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
  double copy_bytes_per_s = 0;  // from the state into a copy in the host's memory
  double launch_s = 0;
  Link within_machine{};
  Link between_machines{};
  int workers_per_machine = 8;
  bool transfers_take_compute = false;  // as where the same cores do both
};

struct Reliability {
  // The Llama 3 report counts 419 unplanned interruptions of 2,048 nodes in 54 days.
  double node_mtbf_hours = 2048.0 * 54 * 24 / 419;
  double restart_s = 60;        // from noticing a failure to training again
  double disk_bytes_per_s = 0;  // of the whole cluster; 0: 1 GB/s for each node
};

// A cluster of GPUs that need not be at hand.
struct ClusterDescription {
  std::string preset;
  std::string gpu_name{};  // the preset's, unless the file describes another GPU
  int sm_version = 0;
  int nodes = 1;
  int64_t memory_bytes = 0;       // that is free on each GPU
  int64_t host_memory_bytes = 0;  // of each node
  Rates rates{};
  Reliability reliability{};
};

std::string preset_names();
// By one of those, in any case.
std::optional<ClusterDescription> cluster_preset(std::string_view name);
// By the name that the driver gives.
std::optional<ClusterDescription> preset_of_gpu(std::string_view model);
ClusterDescription parse_cluster_file(std::string_view text, const std::string& origin);
// A file, or a preset's name.
ClusterDescription load_cluster(const std::string& argument);

}  // namespace grappe
