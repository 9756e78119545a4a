// Qwen2 and Qwen2.5, which have biases on query, key and value.
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_qwen2(const ConfigReader& json, ModelConfig& config) {
  json.require("use_sliding_window", false);
  json.accept("sliding_window");
  for (LayerSpec& layer : config.layers) layer.attention.has_qkv_bias = true;
  if (config.attention().heads.query_columns() != config.hidden)
    config.gguf.unsupported = "a head_dim of its own";
}

}  // namespace

Family qwen2() {
  return {.model_type = "qwen2",
          .architecture = "Qwen2ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32})",
          .configure = configure_qwen2};
}

}  // namespace grappe::families
