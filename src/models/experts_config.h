// Reads the keys that several sparse families share.
#pragma once

#include <cstdint>
#include <string_view>

#include "models/config_reader.h"
#include "models/model_config.h"

namespace grappe {

// Experts of that width behind a softmax router. It also notes them for GGUF, and reads the weight
// of the balance loss.
ExpertsSpec read_experts(const ConfigReader& json, std::string_view count_key, int64_t width,
                         ModelConfig& config);

// Makes the layers sparse as DeepSeek V3 does: a sigmoid router with a bias and groups, shared
// experts, and dense layers first.
void configure_deepseek_experts(const ConfigReader& json, ModelConfig& config);

}  // namespace grappe
