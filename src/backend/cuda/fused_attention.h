// Runs attention through fused kernels: cuDNN's, Grappe's own, or both.
#pragma once

#include "backend/attention_plan.h"
#include "backend/cuda/cudnn.h"
#include "backend/cuda/kernels.h"

namespace grappe::cuda {

// The graph that computes one of the plan's parts.
AttentionGraph attention_graph(const AttentionPlan& plan);

// Runs attention, forward and backward, as plan_attention says. For one stream.
class FusedAttention {
 public:
  // Returns false if the op must take the unfused path.
  bool run(const Launch& launch, const Queue& queue);
  const std::vector<SlowPath>& refusals() const { return refusals_; }

 private:
  struct Prepared {
    AttentionPlan plan;
    std::shared_ptr<Cudnn::Plan> graph{};
  };
  Prepared prepare(const Launch& launch, const GpuKind& gpu);
  void run_cudnn(const Launch& launch, const Prepared& prepared, const Queue& queue);

  std::optional<Cudnn> cudnn_;  // starts at its first use
  std::map<AttentionShape, Prepared> prepared_;
  std::vector<SlowPath> refusals_;
};

}  // namespace grappe::cuda
