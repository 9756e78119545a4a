// The defaults are those of transformers' configs.
#include "models/attention_config.h"

#include <fmt/core.h>

#include <cmath>

namespace grappe {

std::vector<bool> read_layer_types(const ConfigReader& json, const ModelConfig& config,
                                   std::string_view other,
                                   const std::function<bool(int64_t)>& is_other) {
  const Json types = json.list("layer_types");
  if (!types.empty() && types.size() != config.layers.size())
    json.refuse("layer_types", "it must have an entry for each layer");
  std::vector<bool> are_other(config.layers.size());
  for (int64_t index = 0; index < std::ssize(are_other); ++index) {
    are_other[index] = types.empty() ? is_other(index) : types[index] == Json(other);
    if (!types.empty() && !are_other[index] && types[index] != "full_attention")
      json.refuse("layer_types", fmt::format(R"(each must be "{}" or "full_attention")", other));
  }
  return are_other;
}

bool repeats_every(const std::vector<bool>& are_other, int64_t period) {
  for (int64_t index = 0; index < std::ssize(are_other); ++index) {
    if (are_other[index] != ((index + 1) % period != 0)) return false;
  }
  return true;
}

int32_t read_window(const ConfigReader& json) {
  return json.has("sliding_window") ? static_cast<int32_t>(json.count("sliding_window", INT32_MAX))
                                    : 0;
}

void apply_window(const ConfigReader& json, const std::vector<bool>& are_sliding,
                  double local_theta, ModelConfig& config) {
  const int32_t window = read_window(json);
  for (size_t index = 0; index < config.layers.size(); ++index) {
    if (!are_sliding[index]) continue;
    if (window == 0)
      json.refuse(
          "sliding_window",
          R"(some layers need it. To do without, make each of layer_types "full_attention")");
    AttentionSpec& attention = config.layers[index].attention;
    attention.window = window;
    if (local_theta > 0) attention.rope = {.theta = local_theta};
  }
}

void apply_attention_bias(const ConfigReader& json, bool fallback, ModelConfig& config) {
  const bool has_bias = json.flag("attention_bias", fallback);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_qkv_bias = has_bias;
    layer.attention.has_output_bias = has_bias;
  }
}

void apply_partial_rope(const ConfigReader& json, ModelConfig& config) {
  const int32_t size = config.attention().heads.size;
  const double rotated = std::floor(size * json.positive("partial_rotary_factor", 1));
  if (rotated < 2 || rotated > size || std::fmod(rotated, 2) != 0)
    json.refuse("partial_rotary_factor", "it must give an even number of a head's dimensions");
  for (LayerSpec& layer : config.layers)
    layer.attention.unrotated = size - static_cast<int32_t>(rotated);
}

}  // namespace grappe
