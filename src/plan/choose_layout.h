#pragma once

#include "plan/candidates.h"
#include "plan/layout_cost.h"

namespace grappe {

struct Plan {
  Layout layout;
  MemoryNeed memory;
  bool has_room_for_copy = false;  // to save from, or to leave behind for the next generation
  bool takes_snapshots = false;
  bool has_room_for_more_work = false;  // any lane, for any share of the micro-batches
  StepTime time{};
};

// What a run is planned for.
struct PlanTarget {
  const Backend& backend;
  MemoryLimits limits;
  CostModel costs;
};

// With nominal rates.
PlanTarget plan_target(const Backend& backend, const MemoryLimits& limits, int workers_per_machine);

// The plainest layout that fits in memory, unless another is clearly quicker. Rejects wishes that
// cannot be met, with the nearest that can.
Plan choose_layout(const Workload& work, const LayoutConstraints& constraints,
                   const PlanTarget& target);

// That one, and then the best of each other kind that fits, as far as time allows.
std::vector<Plan> survey_layouts(const Workload& work, const LayoutConstraints& constraints,
                                 const PlanTarget& target);

}  // namespace grappe
