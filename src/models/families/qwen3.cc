// The dense Qwen3 models, which normalise each query and key head.
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_qwen3(const ConfigReader& json, ModelConfig& config) {
  json.require("use_sliding_window", false);
  json.accept("sliding_window");
  const bool has_bias = json.flag("attention_bias", false);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_qk_norm = true;
    layer.attention.has_qkv_bias = has_bias;
    layer.attention.has_output_bias = has_bias;
  }
  if (has_bias) config.gguf.unsupported = "attention_bias";
}

}  // namespace

Family qwen3() {
  return {.model_type = "qwen3",
          .architecture = "Qwen3ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32,
                               "head_dim": 128})",
          .configure = configure_qwen3};
}

}  // namespace grappe::families
