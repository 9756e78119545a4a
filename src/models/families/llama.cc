// Llama 1 to 3, and the many models that use its architecture, such as SmolLM2.
#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_llama(const ConfigReader& json, ModelConfig& config) {
  if (config.hidden % config.attention().heads.query != 0)
    json.refuse("num_attention_heads",
                fmt::format("it must divide hidden_size ({})", config.hidden));
  apply_attention_bias(json, false, config);
  const bool has_mlp_bias = json.flag("mlp_bias", false);
  for (LayerSpec& layer : config.layers) {
    layer.mlp.has_bias = has_mlp_bias;
  }
  config.gguf.interleaves_rope_pairs = true;
  config.gguf.takes_rope_factors = true;
}

}  // namespace

Family llama() {
  return {.model_type = "llama",
          .architecture = "LlamaForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 2048, "eos_token_id": 2})",
          .configure = configure_llama};
}

}  // namespace grappe::families
