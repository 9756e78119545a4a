// IBM's dense Granite 3 models: a Llama with constant multipliers on the embedding, the attention
// scores, the residual branches and the logits.
#include <string>
#include <string_view>

#include "models/attention_config.h"
#include "models/blocks.h"
#include "models/family.h"

namespace grappe::families {
namespace {

struct GraniteForward {
  float embedding_multiplier;
  float residual_multiplier;
  float logits_divisor;

  ModelOutput operator()(Builder& builder, const ModelConfig& config) const {
    Blocks b(builder, config);
    ValueId x = b.scaled(b.embedding(), embedding_multiplier);
    for (size_t index = 0; index < config.layers.size(); ++index) {
      const LayerSpec& layer = config.layers[index];
      const std::string at = b.begin_layer(index);
      const ValueId attended =
          b.attention(at + "self_attn", layer.attention, b.norm(at + "input_layernorm", x));
      x = b.add(x, b.scaled(attended, residual_multiplier));
      const ValueId mixed = b.mlp_or_experts(at + (layer.experts ? "block_sparse_moe" : "mlp"),
                                             layer, b.norm(at + "post_attention_layernorm", x));
      x = b.add(x, b.scaled(mixed, residual_multiplier));
    }
    // The head is linear, so scaling its input scales the logits.
    ModelOutput output = b.output(x);
    output.hidden_states = b.scaled(output.hidden_states, 1 / logits_divisor);
    return output;
  }
};

void configure_granite(const ConfigReader& json, ModelConfig& config) {
  const auto multiplier = [&](std::string_view key) {
    return static_cast<float>(json.positive(key, 1));
  };
  const GraniteForward forward{.embedding_multiplier = multiplier("embedding_multiplier"),
                               .residual_multiplier = multiplier("residual_multiplier"),
                               .logits_divisor = multiplier("logits_scaling")};
  const float softmax_scale = multiplier("attention_multiplier");
  apply_attention_bias(json, false, config);
  const bool has_mlp_bias = json.flag("mlp_bias", false);
  for (LayerSpec& layer : config.layers) {
    layer.attention.softmax_scale = softmax_scale;
    layer.mlp.has_bias = has_mlp_bias;
  }
  config.forward = forward;

  config.gguf.numbers = {{"attention.scale", softmax_scale},
                         {"embedding_scale", forward.embedding_multiplier},
                         {"residual_scale", forward.residual_multiplier},
                         {"logit_scale", forward.logits_divisor}};
  config.gguf.interleaves_rope_pairs = true;
  config.gguf.takes_rope_factors = true;
}

}  // namespace

Family granite() {
  return {.model_type = "granite",
          .architecture = "GraniteForCausalLM",
          .defaults_json = R"({"max_position_embeddings": 2048, "eos_token_id": 2})",
          .configure = configure_granite};
}

}  // namespace grappe::families
