// Phi-3, Phi-3.5 and Phi-4, whose modules hold fused projections. They may have a sliding window,
// partial RoPE and LongRoPE.
#include "models/attention_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_phi3(const ConfigReader& json, ModelConfig& config) {
  json.require("resid_pdrop", 0);
  json.require("embd_pdrop", 0);
  const RopeConfig::Scaling scaling = config.rope.scaling;
  if (scaling != RopeConfig::Scaling::none && scaling != RopeConfig::Scaling::longrope)
    json.refuse("rope_scaling", "its type must be longrope");
  apply_partial_rope(json, config);
  const int32_t window = read_window(json);
  for (LayerSpec& layer : config.layers) {
    layer.attention.window = window;
    layer.attention.is_fused = true;
    layer.mlp.is_fused = true;
  }
  config.gguf.takes_longrope = true;
  if (config.attention().heads.query_columns() != config.hidden)
    config.gguf.unsupported = "a head_dim of its own";
}

}  // namespace

Family phi3() {
  return {.model_type = "phi3",
          .architecture = "Phi3ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 4096, "eos_token_id": 32000,
                               "original_max_position_embeddings": 4096, "pad_token_id": 32000,
                               "rms_norm_eps": 1e-5})",
          .configure = configure_phi3,
          .reads_partial_rope = true,
          .ignores_own_code = true};
}

}  // namespace grappe::families
