#pragma once

#include "backend/attention_plan.h"
#include "base/error.h"
#include "config/cluster_file.h"

namespace grappe {

// The GPUs of a cluster file, which can be planned for and no more.
class DescribedGpu : public Backend {
 public:
  explicit DescribedGpu(const ClusterDescription& cluster)
      : traits_(
            gpu_traits(cluster.gpu_name, cluster.memory_bytes,
                       {.sm_version = cluster.sm_version, .memory_bytes = cluster.memory_bytes})) {}

  DeviceTraits traits() const override { return traits_; }
  // Attention's is the largest.
  int64_t workspace_bytes(const Launch& launch) const override {
    if (!launch.op.is_attention()) return 0;
    return plan_attention(AttentionShape::of(launch), *traits_.gpu).workspace_bytes();
  }
  std::unique_ptr<Device> open(int /*index*/) const override { fail("that GPU is only described"); }

 private:
  DeviceTraits traits_;
};

}  // namespace grappe
