// Computes a model's loss on held-out data.
#pragma once

#include <optional>

#include "observe/run_log.h"
#include "runtime/worker.h"

namespace grappe {

// Returns the mean loss over the first `samples` samples of each set, each counted once. All
// workers call it and get the same result, which is empty if any of them was asked to stop.
std::optional<Evaluation> evaluate(Worker& worker, const Dataset& data, int64_t samples,
                                   const std::function<bool()>& stop_requested);

}  // namespace grappe
