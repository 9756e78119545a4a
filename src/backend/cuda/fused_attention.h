// Runs attention through cuDNN's fused kernels.
#pragma once

#include "backend/attention_plan.h"
#include "backend/cuda/cudnn.h"
#include "backend/cuda/kernels.h"

namespace grappe::cuda {

// The graph that computes those of a part's entries whose length is in the range.
AttentionGraph attention_graph(const AttentionPlan& plan, Range lengths);

// Runs attention, forward and backward, as plan_attention says. For one stream.
class FusedAttention {
 public:
  explicit FusedAttention(const GpuKind& gpu) : gpu_(gpu) {}

  // Returns false if the op must take the unfused path.
  bool run(const Launch& launch, const Queue& queue);
  const std::vector<SlowPath>& refusals() const { return refusals_; }

 private:
  struct Prepared {
    AttentionPlan plan;
    std::vector<std::shared_ptr<Cudnn::Plan>> graphs{};  // for each of the plan's lengths
  };
  Prepared prepare(const Launch& launch);

  GpuKind gpu_;
  std::optional<Cudnn> cudnn_;  // starts at its first use
  std::map<AttentionShape, Prepared> prepared_;
  std::vector<SlowPath> refusals_;
};

}  // namespace grappe::cuda
