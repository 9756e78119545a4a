#pragma once

#include "backend/attention_plan.h"
#include "plan/rank_plan.h"

namespace grappe {

// Of one rank's forward pass.
AttentionShape attention_shape(const Workload& work, const Layout& layout);

// What a training run will do by other than the device's fastest kernels.
std::vector<SlowPath> slow_paths(const Workload& work, const Layout& layout,
                                 const DeviceTraits& device);

}  // namespace grappe
