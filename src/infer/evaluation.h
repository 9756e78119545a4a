// Computes a model's loss on held-out data.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "data/packed_pairs.h"
#include "observe/run_log.h"
#include "runtime/worker.h"

namespace grappe {

// The data's sources, joined by their names.
std::map<std::string, Dataset> evaluation_sets(const Dataset& data);

// Scores the first `samples` samples of each set, each counted once. All workers call it and get
// the same result, which is empty if any of them was asked to stop. `reference` is for preference
// pairs.
std::optional<Evaluation> evaluate(Worker& worker, const Dataset& data, int64_t samples,
                                   const std::function<bool()>& stop_requested,
                                   const MarginOf& reference = {});

}  // namespace grappe
