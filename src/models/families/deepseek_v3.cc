// DeepSeek V3 and R1, and others with their architecture: latent attention and fine-grained
// experts.
#include <cmath>

#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

LatentSpec read_latent(const ConfigReader& json) {
  const auto size = [&](std::string_view key) {
    return static_cast<int32_t>(json.count(key, 512));
  };
  const LatentSpec latent{.query_rank = json.count_from_zero("q_lora_rank", kMaxWidth),
                          .key_value_rank = json.count("kv_lora_rank", kMaxWidth),
                          .head = {.plain = size("qk_nope_head_dim"),
                                   .rotary = size("qk_rope_head_dim"),
                                   .value = size("v_head_dim"),
                                   .is_interleaved = json.flag("rope_interleave", true)}};
  if (latent.head.rotary % 2 != 0) json.refuse("qk_rope_head_dim", "it must be even");
  return latent;
}

void configure_deepseek_v3(const ConfigReader& json, ModelConfig& config) {
  configure_deepseek_experts(json, config);
  AttentionSpec attention = config.attention();
  if (attention.heads.group() > 1)
    json.refuse("num_key_value_heads", "it must equal num_attention_heads");
  const LatentSpec latent = read_latent(json);
  const ops::JoinLatentHeads head = latent.head;
  attention.latent = latent;
  attention.heads.size = head.head_size();
  attention.unrotated = attention.heads.size - head.rotary;
  attention.has_qkv_bias = json.flag("attention_bias", false);
  attention.has_output_bias = attention.has_qkv_bias;

  // YaRN scales the scores of all dimensions, and not only of those that it rotates.
  const ConfigReader rope = json.table("rope_scaling");
  const bool scales_scores =
      attention.rope.factor > 1 && rope.has("mscale_all_dim") && rope.value("mscale_all_dim") != 0;
  const double strength = scales_scores ? 0.1 * rope.positive("mscale_all_dim") : 0;
  const double magnitude = 1 + strength * std::log(attention.rope.factor);
  attention.softmax_scale =
      static_cast<float>(magnitude * magnitude / std::sqrt(head.plain + head.rotary));
  for (LayerSpec& layer : config.layers) layer.attention = attention;

  GgufSpec& gguf = config.gguf;
  gguf.architecture = "deepseek2";
  gguf.counts.insert({{"attention.q_lora_rank", latent.query_rank},
                      {"attention.kv_lora_rank", latent.key_value_rank},
                      {"attention.key_length", head.plain + head.rotary},
                      {"attention.value_length", head.value}});
  if (attention.rope.scaling == RopeConfig::Scaling::yarn) {
    gguf.numbers.insert(
        {{"rope.scaling.yarn_log_multiplier", strength}, {"rope.scaling.attn_factor", 1}});
    if (!scales_scores || attention.rope.magnitude != 1)
      gguf.unsupported = "a YaRN whose mscale is not its mscale_all_dim";
  } else if (scales_scores) {
    gguf.unsupported = "mscale_all_dim outside YaRN";
  }
  if (!head.is_interleaved) gguf.unsupported = "rope_interleave = false";
  if (attention.has_qkv_bias) gguf.unsupported = "attention_bias";
  if (config.norm_eps != 1e-6F) gguf.unsupported = "an rms_norm_eps other than 1e-6";
}

}  // namespace

Family deepseek_v3() {
  return {.model_type = "deepseek_v3",
          .architecture = "DeepseekV3ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 4096, "eos_token_id": 1,
                               "num_key_value_heads": 128, "q_lora_rank": 1536, "kv_lora_rank": 512,
                               "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
                               "n_routed_experts": 256, "num_experts_per_tok": 8,
                               "moe_intermediate_size": 2048, "n_shared_experts": 1, "n_group": 8,
                               "topk_group": 4, "routed_scaling_factor": 2.5,
                               "first_k_dense_replace": 3})",
          .configure = configure_deepseek_v3,
          .expert_count_key = "n_routed_experts",
          .ignores_own_code = true};
}

}  // namespace grappe::families
