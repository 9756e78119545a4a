// OLMo 2, which normalises each branch's output, all queries together, and all keys.
#include "models/attention_config.h"
#include "models/blocks.h"
#include "models/family.h"

namespace grappe::families {
namespace {

ModelOutput olmo2_forward(Builder& builder, const ModelConfig& config) {
  Blocks b(builder, config);
  ValueId x = b.embedding();
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const LayerSpec& layer = config.layers[index];
    const std::string at = b.begin_layer(index);
    x = b.add(x, b.norm(at + "post_attention_layernorm",
                        b.attention(at + "self_attn", layer.attention, x)));
    x = b.add(x, b.norm(at + "post_feedforward_layernorm", b.mlp(at + "mlp", layer.mlp, x)));
  }
  return b.output(x);
}

void configure_olmo2(const ConfigReader& json, ModelConfig& config) {
  apply_attention_bias(json, false, config);
  for (LayerSpec& layer : config.layers) {
    layer.attention.has_qk_norm = true;
    layer.attention.norms_all_heads_together = true;
  }
  config.forward = olmo2_forward;
  config.gguf.architecture = "olmo2";
  config.gguf.tensor_names.emplace_back("ffn_norm", "post_attention_norm");
  if (config.attention().has_qkv_bias) config.gguf.unsupported = "attention_bias";
  if (config.attention().heads.query_columns() != config.hidden)
    config.gguf.unsupported = "a head_dim of its own";
  if (config.tied_embeddings) config.gguf.unsupported = "tied embeddings";
}

}  // namespace

Family olmo2() {
  return {.model_type = "olmo2",
          .architecture = "Olmo2ForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 2048, "eos_token_id": 50279,
                               "pad_token_id": 1, "rms_norm_eps": 1e-5})",
          .configure = configure_olmo2};
}

}  // namespace grappe::families
