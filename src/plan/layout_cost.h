#pragma once

#include "plan/memory_need.h"
#include "plan/step_simulator.h"

namespace grappe {

struct LayoutCost {
  MemoryNeed memory;
  StepTime time;       // of training
  int64_t effort = 0;  // of finding these, in instructions compiled
};

// The work with no more micro-batches than fill a pipeline twice. Further ones add only their
// tokens, their instructions, and each the same time.
Workload shortened(Workload work, const Layout& layout);

// From the real programs of the fullest rank of each pipeline stage. It gives up, with no time, at
// the first that needs more than `most_bytes`.
LayoutCost layout_cost(const Workload& work, const Layout& layout, const Backend& backend,
                       const CostModel& costs, int64_t most_bytes = INT64_MAX);

// That training on one sequence counts as: three forward passes, with attention's unmasked half.
double model_flops(const Workload& work);

}  // namespace grappe
