// Mixtral: a Mistral whose MLPs are experts. To llama.cpp it is a Llama too.

#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_mixtral(const ConfigReader& json, ModelConfig& config) {
  mistral().configure(json, config);
  json.require("router_jitter_noise", 0);
  const ExpertsSpec experts =
      read_experts(json, "num_local_experts", config.layers[0].mlp.width, config);
  for (LayerSpec& layer : config.layers) layer.experts = experts;
  config.published.names = {{".mlp.", ".block_sparse_moe."},
                            {".gate_proj.", ".w1."},
                            {".down_proj.", ".w2."},
                            {".up_proj.", ".w3."}};
}

}  // namespace

Family mixtral() {
  return {.model_type = "mixtral",
          .architecture = "MixtralForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 131072, "eos_token_id": 2,
                               "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                               "num_local_experts": 8, "num_experts_per_tok": 2})",
          .configure = configure_mixtral,
          .expert_count_key = "num_local_experts"};
}

}  // namespace grappe::families
