// Gemma 3: norms before and after each branch, a GELU gate, and a sliding window with a RoPE of its
// own in five of six layers.
#include <algorithm>
#include <cmath>

#include "models/attention_config.h"
#include "models/blocks.h"
#include "models/family.h"

namespace grappe::families {
namespace {

ModelOutput gemma3_forward(Builder& builder, const ModelConfig& config) {
  Blocks b(builder, config);
  ValueId x = b.scaled(b.embedding(), std::sqrt(static_cast<float>(config.hidden)));
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const LayerSpec& layer = config.layers[index];
    const std::string at = b.begin_layer(index);
    const ValueId attended =
        b.attention(at + "self_attn", layer.attention, b.norm(at + "input_layernorm", x));
    x = b.add(x, b.norm(at + "post_attention_layernorm", attended));
    const ValueId mixed = b.mlp(at + "mlp", layer.mlp, b.norm(at + "pre_feedforward_layernorm", x));
    x = b.add(x, b.norm(at + "post_feedforward_layernorm", mixed));
  }
  return b.output(x);
}

void describe_gemma3_for_gguf(const std::vector<bool>& are_sliding, ModelConfig& config) {
  GgufSpec& gguf = config.gguf;
  gguf.architecture = "gemma3";
  gguf.tensor_names.insert(gguf.tensor_names.end(), {{"ffn_norm", "post_attention_norm"},
                                                     {"pre_feedforward_layernorm", "ffn_norm"}});
  const int64_t period = std::ranges::find(are_sliding, false) - are_sliding.begin() + 1;
  gguf.counts["attention.sliding_window_pattern"] = period;
  if (!repeats_every(are_sliding, period)) gguf.unsupported = "layer_types that do not repeat";
  if (config.attention().has_qkv_bias) gguf.unsupported = "attention_bias";
  // llama.cpp has no key for the softmax scale, and knows the 27B model by its 62 layers. Any other
  // scale goes into the queries' norm.
  const Heads heads = config.attention().heads;
  const int64_t assumed = config.layers.size() == 62 ? config.hidden / heads.query : heads.size;
  const float factor = config.attention().softmax_scale * std::sqrt(static_cast<float>(assumed));
  gguf.changes = {{"q_norm.weight", [factor](float weight) { return (1 + weight) * factor; }},
                  {"norm.weight", [](float weight) { return 1 + weight; }}};
}

void configure_gemma3(const ConfigReader& json, ModelConfig& config) {
  for (const char* key : {"hidden_activation", "hidden_act"})
    json.require(key, "gelu_pytorch_tanh");
  json.require("use_bidirectional_attention", false);
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"})
    json.refuse_if_set(key, "Grappe does not cap logits");
  apply_attention_bias(json, false, config);
  const auto softmax_scale =
      static_cast<float>(1 / std::sqrt(json.positive("query_pre_attn_scalar")));
  for (LayerSpec& layer : config.layers) {
    layer.attention.softmax_scale = softmax_scale;
    layer.attention.has_qk_norm = true;
    layer.mlp.is_gelu = true;
  }
  const int64_t period = json.count("sliding_window_pattern", kMaxLayers, 6);
  const std::vector<bool> are_sliding = read_layer_types(
      json, config, kSlidingAttention, [&](int64_t index) { return (index + 1) % period != 0; });
  const double local_theta = json.positive("rope_local_base_freq");
  apply_window(json, are_sliding, local_theta, config);
  config.norm_offset = 1;
  config.forward = gemma3_forward;
  describe_gemma3_for_gguf(are_sliding, config);
  config.gguf.counts["attention.sliding_window"] = read_window(json);
  config.gguf.numbers["rope.freq_base_swa"] = local_theta;
  if (config.rope.scaling == RopeConfig::Scaling::yarn) config.gguf.unsupported = "YaRN";
}

}  // namespace

Family gemma3_text() {
  return {.model_type = "gemma3_text",
          .architecture = "Gemma3ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 131072, "vocab_size": 262208,
                               "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                               "hidden_activation": "gelu_pytorch_tanh", "eos_token_id": 1,
                               "pad_token_id": 0, "tie_word_embeddings": true,
                               "query_pre_attn_scalar": 256, "sliding_window": 4096,
                               "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0})",
          .configure = configure_gemma3,
          .reads_layer_types = true,
          .wrapper = {"gemma3", "language_model.model.", "language_model.lm_head."}};
}

}  // namespace grappe::families
