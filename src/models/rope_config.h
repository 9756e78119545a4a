// Reads RoPE's settings from a config.json.
#pragma once

#include <cstdint>

#include "models/config_reader.h"
#include "models/rope.h"

namespace grappe {

RopeConfig read_rope(const ConfigReader& json, int64_t max_positions);

// LongRoPE needs a factor for each pair of the dimensions that a head rotates.
void check_rope_factors(const ConfigReader& json, const RopeConfig& rope, int rotated);

// For ModelConfig::architecture: equal for configs that spell one scaling in different ways.
Json describe_scaling(const RopeConfig& rope);

}  // namespace grappe
