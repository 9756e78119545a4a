// OpenAI's gpt-oss: attention with sinks and windows, and experts with biases and a clamped gate.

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
  const bool has_bias = json.flag("attention_bias", true);
  const auto window = static_cast<int32_t>(json.count("sliding_window", INT32_MAX));
  const Json types = json.list("layer_types");
  if (!types.empty() && types.size() != config.layers.size())
    json.refuse("layer_types", "it must have an entry for each layer");
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const Json usual = index % 2 == 0 ? "sliding_attention" : "full_attention";
    const Json& type = types.empty() ? usual : types[index];
    if (type != "sliding_attention" && type != "full_attention")
      json.refuse("layer_types", R"(each must be "sliding_attention" or "full_attention")");
    if (type != usual) config.gguf.unsupported = "layer_types that do not alternate";
    LayerSpec& layer = config.layers[index];
    layer.attention.window = type == "sliding_attention" ? window : 0;
    layer.attention.has_sinks = true;
    layer.attention.has_qkv_bias = has_bias;
    layer.attention.has_output_bias = has_bias;
    layer.experts = experts;
  }
  config.published.experts = PublishedForm::Experts::transposed;
  config.gguf.architecture = "gpt-oss";
  config.gguf.tensor_names.emplace_back("ffn_norm", "post_attention_norm");
  config.gguf.counts["attention.sliding_window"] = window;
  config.gguf.may_round_yarn = true;
  if (!has_bias) config.gguf.unsupported = "attention_bias = false";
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
          .reads_windows = true};
}

}  // namespace grappe::families
