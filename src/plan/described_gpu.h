// A back end for the GPUs that a cluster file describes. It can be planned for, but not opened.
#pragma once

#include "backend/attention_plan.h"
#include "backend/tiled_delta_sizes.h"
#include "base/error.h"
#include "config/cluster_file.h"

namespace grappe {

class DescribedGpu : public Backend {
 public:
  explicit DescribedGpu(const ClusterDescription& cluster)
      : traits_(
            gpu_traits(cluster.gpu_name, cluster.memory_bytes,
                       {.sm_version = cluster.sm_version, .memory_bytes = cluster.memory_bytes})) {}

  DeviceTraits traits() const override { return traits_; }
  // Only the workspaces of attention and of the delta rule are counted, since they are the largest.
  int64_t workspace_bytes(const Launch& launch) const override {
    if (launch.op.is_delta_rule() && TiledDeltaSizes::fit(launch))
      return TiledDeltaSizes(launch).workspace_bytes();
    if (!launch.op.is_attention()) return 0;
    return plan_attention(AttentionShape::of(launch), *traits_.gpu).workspace_bytes();
  }
  std::unique_ptr<Device> open(int /*index*/) const override { fail("that GPU is only described"); }

 private:
  DeviceTraits traits_;
};

}  // namespace grappe
