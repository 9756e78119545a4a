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

// The model FLOPs of training on one sequence, as MFU counts them: three times the forward pass,
// with only the unmasked half of attention.
double model_flops(const Workload& work);

}  // namespace grappe
