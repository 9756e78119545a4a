// Reads the keys of attention that several families share.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "models/config_reader.h"
#include "models/model_config.h"

namespace grappe {

constexpr std::string_view kSlidingAttention = "sliding_attention";

// For each layer, whether layer_types gives it the type `other`, and not full attention. Without
// that list, is_other(index) decides.
std::vector<bool> read_layer_types(const ConfigReader& json, const ModelConfig& config,
                                   std::string_view other,
                                   const std::function<bool(int64_t)>& is_other);

// Whether all layers but each `period`-th have the other type, as llama.cpp assumes.
bool repeats_every(const std::vector<bool>& are_other, int64_t period);

int32_t read_window(const ConfigReader& json);  // 0 if there is none
// Gives the marked layers the window, and a RoPE without scaling if `local_theta` is above 0.
void apply_window(const ConfigReader& json, const std::vector<bool>& are_sliding,
                  double local_theta, ModelConfig& config);

// These two change all layers.
void apply_attention_bias(const ConfigReader& json, bool fallback, ModelConfig& config);
void apply_partial_rope(const ConfigReader& json, ModelConfig& config);

}  // namespace grappe
