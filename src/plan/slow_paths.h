// Finds the ops for which a layout cannot use the device's fastest kernels.
#pragma once

#include "backend/attention_plan.h"
#include "plan/rank_plan.h"

namespace grappe {

// The different shapes of attention in one rank's forward pass.
std::vector<AttentionShape> attention_shapes(const Workload& work, const Layout& layout);

// The ops of a training run that will take a slow path, each with the cause.
std::vector<SlowPath> slow_paths(const Workload& work, const Layout& layout,
                                 const DeviceTraits& device);

}  // namespace grappe
