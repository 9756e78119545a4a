// OLMoE, which normalises all queries together, and all keys.

#include "models/attention_config.h"
#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_olmoe(const ConfigReader& json, ModelConfig& config) {
  json.refuse_if_set("clip_qkv", "Grappe does not clip queries, keys and values");
  if (config.attention().heads.query_columns() != config.hidden)
    json.refuse("head_dim", "the heads must be as wide as hidden_size together");
  ExpertsSpec experts = read_experts(json, "num_experts", config.layers[0].mlp.width, config);
  experts.router.normalizes = json.flag("norm_topk_prob", false);
  apply_attention_bias(json, false, config);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_qk_norm = true;
    layer.attention.norms_all_heads_together = true;
    layer.experts = experts;
  }
  if (experts.router.normalizes) config.gguf.unsupported = "norm_topk_prob";
  if (config.attention().has_qkv_bias) config.gguf.unsupported = "attention_bias";
  if (config.attention().heads.group() > 1) config.gguf.unsupported = "grouped key-value heads";
}

}  // namespace

Family olmoe() {
  return {.model_type = "olmoe",
          .architecture = "OlmoeForCausalLM",
          .defaults_json =
              R"({"max_position_embeddings": 4096, "eos_token_id": 50279, "pad_token_id": 1,
                               "rms_norm_eps": 1e-5, "num_experts": 64, "num_experts_per_tok": 8,
                               "router_aux_loss_coef": 0.01})",
          .configure = configure_olmoe,
          .expert_count_key = "num_experts"};
}

}  // namespace grappe::families
