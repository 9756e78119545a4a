// GLM-4.5 and its successors: DeepSeek V3's experts, with ordinary attention and partial RoPE.
#include "models/attention_config.h"
#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_glm4_moe(const ConfigReader& json, ModelConfig& config) {
  configure_deepseek_experts(json, config);
  apply_partial_rope(json, config);
  const bool has_bias = json.flag("attention_bias", false);
  const bool has_qk_norm = json.flag("use_qk_norm", false);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_qkv_bias = has_bias;
    layer.attention.has_qk_norm = has_qk_norm;
  }
  config.gguf.architecture = "glm4moe";
  config.gguf.tensor_names.emplace_back("ffn_norm", "post_attention_norm");
}

}  // namespace

Family glm4_moe() {
  return {.model_type = "glm4_moe",
          .architecture = "Glm4MoeForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                               "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
                               "n_routed_experts": 128, "num_experts_per_tok": 8,
                               "moe_intermediate_size": 1408, "n_shared_experts": 1, "n_group": 1,
                               "topk_group": 1, "routed_scaling_factor": 1.0,
                               "first_k_dense_replace": 1})",
          .configure = configure_glm4_moe,
          .expert_count_key = "n_routed_experts",
          .reads_partial_rope = true};
}

}  // namespace grappe::families
