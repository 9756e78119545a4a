// Implements `grappe prepare --show`: prints the tokens that the model is given, and which of them
// are trained on.
#pragma once

#include "resolve/run_resolver.h"

namespace grappe::cli {

// The first records or documents of data.train, held-out ones included.
void show_records(const RunResolver& inputs, const TrainingData& data, int64_t count, bool as_json);

// The first samples of that step's batch.
void show_step(const RunResolver& inputs, int64_t step, int64_t count, bool as_json);

}  // namespace grappe::cli
