// Builds a cost model from measurements on this machine.
#pragma once

#include "plan/choose_layout.h"
#include "runtime/hardware.h"

namespace grappe {

// Times the links, and each distinct kernel of the plans' programs, on all of this machine's
// workers at once. The caller must have no other thread.
CostModel measure_costs(const WorkerSetup& hardware, const Workload& work,
                        std::span<const Plan> plans, const Rates& nominal);

}  // namespace grappe
