// OpenAI's gpt-oss: attention with sinks and windows, and experts with biases and a clamped gate.

#include "models/attention_config.h"
#include "models/experts_config.h"
#include "models/family.h"

namespace grappe::families {
namespace {

void configure_gpt_oss(const ConfigReader& json, ModelConfig& config) {
  json.require("swiglu_limit", 7);  // transformers computes with 7 whatever it says
  ExpertsSpec experts = read_experts(json, "num_local_experts", config.layers[0].mlp.width, config);
  experts.glu = {.sharpness = 1.702F, .limit = 7, .up_offset = 1};
  experts.has_bias = true;
  experts.router_name = "router";
  apply_attention_bias(json, true, config);
  const std::vector<bool> are_sliding = read_layer_types(
      json, config, kSlidingAttention, [](int64_t index) { return index % 2 == 0; });
  apply_window(json, are_sliding, 0, config);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_sinks = true;
    layer.experts = experts;
  }
  config.published.experts = PublishedForm::Experts::transposed;
  config.gguf.architecture = "gpt-oss";
  config.gguf.tensor_names.emplace_back("ffn_norm", "post_attention_norm");
  config.gguf.counts["attention.sliding_window"] = read_window(json);
  config.gguf.may_round_yarn = true;
  if (!repeats_every(are_sliding, 2)) config.gguf.unsupported = "layer_types that do not alternate";
  if (!config.attention().has_qkv_bias) config.gguf.unsupported = "attention_bias = false";
}

}  // namespace

Family gpt_oss() {
  return {.model_type = "gpt_oss",
          .architecture = "GptOssForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                               "head_dim": 64, "rms_norm_eps": 1e-5, "sliding_window": 128,
                               "num_local_experts": 128, "num_experts_per_tok": 4,
                               "rope_theta": 150000, "rope_scaling": {"rope_type": "yarn",
                               "factor": 32.0, "original_max_position_embeddings": 4096,
                               "beta_fast": 32.0, "beta_slow": 1.0, "truncate": false}})",
          .configure = configure_gpt_oss,
          .expert_count_key = "num_local_experts",
          .reads_layer_types = true};
}

}  // namespace grappe::families
