// The dense Qwen3.5 models: hybrids, with linear attention in three of four layers and gated
// attention in the fourth. For text, their multimodal RoPE is the ordinary one.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

LinearAttentionSpec read_linear_attention(const ConfigReader& json) {
  const auto count = [&](std::string_view key, int64_t most, int64_t fallback) {
    return static_cast<int32_t>(json.count(key, most, fallback));
  };
  const ops::DeltaHeads heads{.keys = count("linear_num_key_heads", 4096, 16),
                              .values = count("linear_num_value_heads", 4096, 32),
                              .key_size = count("linear_key_head_dim", 512, 128),
                              .value_size = count("linear_value_head_dim", 512, 128)};
  if (heads.values % heads.keys != 0)
    json.refuse("linear_num_value_heads",
                fmt::format("it must be a multiple of linear_num_key_heads ({})", heads.keys));
  return {.heads = heads, .taps = count("linear_conv_kernel_dim", ops::kMaxConvTaps, 4)};
}

void describe_qwen3_5_for_gguf(const LinearAttentionSpec& linear, ModelConfig& config) {
  const ops::DeltaHeads heads = linear.heads;
  GgufSpec& gguf = config.gguf;
  gguf.architecture = "qwen35";
  gguf.tensor_names.emplace_back("ffn_norm", "post_attention_norm");
  gguf.counts.insert({{"ssm.conv_kernel", linear.taps},
                      {"ssm.state_size", heads.key_size},
                      {"ssm.group_count", heads.keys},
                      {"ssm.time_step_rank", heads.values},
                      {"ssm.inner_size", heads.value_columns()}});
  // The pairs that rotate by time, height and width, for which text has one position.
  const int32_t pairs = config.attention().rotated() / 2;
  gguf.lists["rope.dimension_sections"] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
  // In llama.cpp, the value heads that share a key head are `keys` apart.
  const auto regrouped = [heads](int64_t first, int64_t size) {
    return [=](int64_t index) {
      if (index < first) return index;
      const int64_t head = (index - first) / size;
      return index + (head % heads.keys * heads.group() + head / heads.keys - head) * size;
    };
  };
  const auto of_qkv = regrouped(2 * heads.key_columns(), heads.value_size);
  const auto of_values = regrouped(0, heads.value_size);
  const auto of_heads = regrouped(0, 1);
  gguf.changes = {{.ending = "in_proj_qkv.weight", .source_row = of_qkv},
                  {.ending = "conv1d.weight", .source_row = of_qkv},
                  {.ending = "in_proj_z.weight", .source_row = of_values},
                  {.ending = "in_proj_a.weight", .source_row = of_heads},
                  {.ending = "in_proj_b.weight", .source_row = of_heads},
                  {.ending = "dt_bias", .source_row = of_heads},
                  {.ending = "A_log",
                   .value = [](float log) { return -std::exp(log); },
                   .source_row = of_heads},
                  {.ending = "out_proj.weight", .source_column = of_values},
                  {.ending = "linear_attn.norm.weight"},
                  {.ending = "norm.weight", .value = [](float weight) { return 1 + weight; }}};
  if (heads.key_size != heads.value_size) gguf.unsupported = "linear keys and values of two sizes";
  if (config.attention().has_qkv_bias) gguf.unsupported = "attention_bias";
}

void configure_qwen3_5(const ConfigReader& json, ModelConfig& config) {
  json.require("attn_output_gate", true);
  apply_attention_bias(json, false, config);
  apply_partial_rope(json, config);
  const LinearAttentionSpec linear = read_linear_attention(json);
  const int64_t interval = json.count("full_attention_interval", kMaxLayers, 4);
  const std::vector<bool> are_linear = read_layer_types(
      json, config, "linear_attention", [&](int64_t index) { return (index + 1) % interval != 0; });
  for (size_t index = 0; index < config.layers.size(); ++index) {
    LayerSpec& layer = config.layers[index];
    layer.attention.has_qk_norm = true;
    layer.attention.has_gate = true;
    if (are_linear[index]) layer.linear_attention = linear;
  }
  config.norm_offset = 1;
  describe_qwen3_5_for_gguf(linear, config);
  const int64_t period = std::ranges::find(are_linear, false) - are_linear.begin() + 1;
  config.gguf.counts["full_attention_interval"] = period;
  if (!repeats_every(are_linear, period))
    config.gguf.unsupported = "layer_types that do not repeat";
}

}  // namespace

Family qwen3_5_text() {
  return {.model_type = "qwen3_5_text",
          .architecture = "Qwen3_5ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
                               "head_dim": 256, "partial_rotary_factor": 0.25})",
          .configure = configure_qwen3_5,
          .reads_layer_types = true,
          .reads_partial_rope = true,
          .wrapper = {"qwen3_5", kWrappedPrefix, "lm_head."}};
}

}  // namespace grappe::families
