// Defines the pipeline schedules: the order of tasks under 1F1B, interleaved 1F1B and zero bubble.
#pragma once

#include <vector>

#include "compile/layout.h"
#include "ir/program.h"

namespace grappe {

TaskOrder training_order(const Layout& layout, int pipeline_rank, int micro_batches);
TaskOrder forward_order(const Layout& layout, int pipeline_rank, int micro_batches);

}  // namespace grappe
