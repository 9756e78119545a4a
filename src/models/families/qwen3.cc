// The dense Qwen3 models, which normalise each query and key head.
#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_qwen3(const ConfigReader& json, ModelConfig& config) {
  json.require("use_sliding_window", false);
  json.accept("sliding_window");
  apply_attention_bias(json, false, config);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_qk_norm = true;
  }
  if (config.attention().has_qkv_bias) config.gguf.unsupported = "attention_bias";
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
