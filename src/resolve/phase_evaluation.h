// Checks that no phase evaluates on data that an earlier phase trains on.
#pragma once

#include <span>

#include "resolve/phases.h"

namespace grappe {

// The phases' samples must have been cut.
void require_untrained_evaluation(std::span<const TrainingPhase> phases);

}  // namespace grappe
