// Computes a layout's memory and step time from its compiled programs.
#pragma once

#include "plan/memory_need.h"
#include "plan/step_simulator.h"

namespace grappe {

struct LayoutCost {
  MemoryNeed memory;
  StepTime time;       // of training
  int64_t effort = 0;  // the work of computing these, in compiled instructions
};

// The same workload, with at most enough micro-batches to fill the pipeline twice. Each further one
// would add only its tokens, its instructions and a constant time.
Workload shortened(Workload work, const Layout& layout);

// Compiles the most loaded rank of each pipeline stage. If one needs more than `max_bytes`, it
// returns at once and leaves the time at zero.
LayoutCost layout_cost(const Workload& work, const Layout& layout, const Backend& backend,
                       const CostModel& costs, int64_t max_bytes = INT64_MAX);

// The model FLOPs of training, as MFU counts them: those of the forward pass, and twice as many for
// the backward pass, less those of frozen weights. Attention counts only the keys that the masks
// leave, and the head only the tokens that have a target.
struct ModelFlops {
  explicit ModelFlops(const Workload& work);

  // A query's own key counts half, so a document of n tokens has n^2 / 2.
  double of(double tokens, double targets, double attended_keys) const {
    return tokens * per_token + targets * per_target + attended_keys * per_attended_key;
  }
  // Of one sequence that is a single document, with a target for each token.
  double of_whole_sequence(int64_t seq_len) const;

  double per_token = 0;
  double per_target = 0;
  double per_attended_key = 0;
};

}  // namespace grappe
