// Chooses the parallel layout of a run, by memory and by the predicted step time.
#pragma once

#include "plan/candidates.h"
#include "plan/layout_cost.h"

namespace grappe {

struct Plan {
  Layout layout;
  MemoryNeed memory;
  // Whether a snapshot fits, to save from in the background or to leave for the next generation.
  bool has_room_for_snapshot = false;
  bool takes_snapshots = false;
  // Whether every data-parallel rank has the memory for any micro-batch count.
  bool has_room_for_more_work = false;
  StepTime time{};
};

// What a run is planned for.
struct PlanTarget {
  const Backend& backend;
  MemoryLimits limits;
  CostModel costs;
};

// A target whose cost model has the nominal rates.
PlanTarget plan_target(const Backend& backend, const MemoryLimits& limits, int workers_per_machine);

// Returns the simplest layout that fits in memory, unless another is clearly faster. It offloads
// state only if no layout fits without. Rejects constraints that cannot be met, and suggests the
// nearest that can.
Plan choose_layout(const Workload& work, const LayoutConstraints& constraints,
                   const PlanTarget& target);

// Returns the chosen layout, and then the best of each other kind that fits, as far as the search
// budget allows.
std::vector<Plan> survey_layouts(const Workload& work, const LayoutConstraints& constraints,
                                 const PlanTarget& target);

// For a run that does not fit: the mildest setting of each kind with which it would.
std::vector<std::string> leaner_settings_that_fit(const Workload& work,
                                                  const LayoutConstraints& constraints,
                                                  const PlanTarget& target);

}  // namespace grappe
