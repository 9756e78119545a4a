// Computes the learning rate of each step from the schedule in the run file.
#pragma once

#include "config/run_config.h"

namespace grappe {

// Steps count from 1.
double learning_rate(const OptimizerSection& optimizer, int64_t step, int64_t steps);

}  // namespace grappe
