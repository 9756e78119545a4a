// SmolLM3: a Llama in which some layers have no RoPE (NoPE).
#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_smollm3(const ConfigReader& json, ModelConfig& config) {
  llama().configure(json, config);
  const int64_t period = json.count("no_rope_layer_interval", kMaxLayers, 4);
  const Json listed = json.list("no_rope_layers");  // despite its name, 1 is a layer with RoPE
  if (!listed.empty() && listed.size() < config.layers.size())
    json.refuse("no_rope_layers", "it must have an entry for each layer");
  std::vector<bool> rotates(config.layers.size());
  for (int64_t index = 0; index < std::ssize(rotates); ++index) {
    rotates[index] =
        listed.empty() ? (index + 1) % period != 0 : listed[index] != 0 && listed[index] != false;
    AttentionSpec& attention = config.layers[index].attention;
    if (!rotates[index]) attention.unrotated = attention.heads.size;
  }
  const bool has_window = json.flag("use_sliding_window", false) && json.has("sliding_window");
  if (!has_window && !json.has("layer_types"))
    json.refuse_if_set("sliding_window", "it takes effect only with use_sliding_window = true");
  apply_window(json,
               read_layer_types(json, config, kSlidingAttention,
                                [&](int64_t index) { return has_window && !rotates[index]; }),
               0, config);
  config.gguf.takes_rope_factors = false;
  if (!repeats_every(rotates, 4)) config.gguf.unsupported = "other no_rope_layers than each fourth";
  if (config.attention().has_qkv_bias || config.layers[0].mlp.has_bias)
    config.gguf.unsupported = "biases";
}

}  // namespace

Family smollm3() {
  return {.model_type = "smollm3",
          .architecture = "SmolLM3ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
                               "rope_theta": 2000000.0, "tie_word_embeddings": true,
                               "eos_token_id": 128001, "pad_token_id": 128004})",
          .configure = configure_smollm3,
          .reads_layer_types = true};
}

}  // namespace grappe::families
