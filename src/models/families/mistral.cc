// Mistral: a Llama whose layers may all have a sliding window. To llama.cpp it is a Llama.
#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_mistral(const ConfigReader& json, ModelConfig& config) {
  const int32_t window = read_window(json);
  for (LayerSpec& layer : config.layers) layer.attention.window = window;
  config.gguf.architecture = "llama";
  config.gguf.interleaves_rope_pairs = true;
  config.gguf.takes_rope_factors = true;
}

}  // namespace

Family mistral() {
  return {.model_type = "mistral",
          .architecture = "MistralForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 131072, "eos_token_id": 2,
                               "num_key_value_heads": 8, "sliding_window": 4096})",
          .configure = configure_mistral,
          .wrapper = {"mistral3", "language_model.model.", "language_model.lm_head."}};
}

}  // namespace grappe::families
