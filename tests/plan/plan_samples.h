// Provides the workload and the cluster description that the planner's tests share.
#pragma once

#include "plan/choose_layout.h"
#include "plan/described_gpu.h"
#include "support/samples.h"

namespace grappe::test {

constexpr int64_t kPlenty = int64_t{1} << 50;

// The model's output head is tiny, so that pipeline stages can be equal.
inline Workload sizeable_work(int64_t batch = 16, int layers = 12) {
  return {.model = tiny_model({{"hidden_size", 1024},
                               {"intermediate_size", 4096},
                               {"num_hidden_layers", layers},
                               {"head_dim", 256}}),
          .seq_len = 1024,
          .batch = batch,
          .optimizer = adamw()};
}

struct DescribedCluster {
  explicit DescribedCluster(const std::string& keys = "")
      : description(parse_cluster_file("preset = 'a100'\n" + keys, "cluster.toml")) {}

  PlanTarget target() const { return {gpu, {kPlenty, kPlenty}, {description.rates}}; }

  ClusterDescription description;
  DescribedGpu gpu{description};
};

}  // namespace grappe::test
