// Decides how the experts' loads are balanced.
#pragma once

#include <string>

#include "config/run_config.h"
#include "models/model_config.h"

namespace grappe {

constexpr double kRoutingBiasStep = 1e-3;  // DeepSeek V3's

// Returns [moe] with both keys set, or with neither for a dense model.
MoeSection resolve_balancing(const RunConfig& config, const ModelConfig& model);

// For a resolved section.
std::string describe(const MoeSection& moe);

}  // namespace grappe
