// Query, key and value share one matmul, and so do gate and up.
#include "models/blocks.h"

#include "base/token.h"

namespace grappe {
namespace {

std::vector<Builder::Rows> with_suffix(std::vector<Builder::Rows> parts, const char* suffix) {
  for (Builder::Rows& part : parts) part.name += suffix;
  return parts;
}

}  // namespace

ValueId Blocks::linear(ValueId x, int64_t inputs, const Parts& outputs, Placement split,
                       bool has_bias) {
  const ValueId weight = builder_.matrix(with_suffix(outputs, ".weight"), inputs, split);
  const ValueId y = builder_.apply(ops::Linear{}, {x, weight});
  if (!has_bias) return y;
  const Placement bias_split = split == Placement::rows ? split : Placement::replicated;
  const ValueId bias = builder_.vector(with_suffix(outputs, ".bias"), Fill::zeros, bias_split);
  return builder_.apply(ops::AddBias{}, {y, bias});
}

ValueId Blocks::norm_weight(const std::string& name, int64_t size) {
  return builder_.vector({{name + ".weight", size}}, Fill::ones, Placement::replicated);
}

ValueId Blocks::vocabulary_matrix(const std::string& name) {
  return builder_.matrix({{name + ".weight", config_.vocabulary}}, config_.hidden, Placement::rows);
}

ValueId Blocks::rope_table(const AttentionSpec& spec) {
  for (const auto& [other, table] : rope_tables_) {
    if (other->rope == spec.rope && other->heads.size == spec.heads.size) return table;
  }
  const int64_t positions = builder_.positions();
  const ValueId table = builder_.constant({positions, spec.heads.size}, [spec, positions] {
    return grappe::rope_table(spec.rope, spec.heads.size, positions);
  });
  rope_tables_.emplace_back(&spec, table);
  return table;
}

ValueId Blocks::embedding() {
  embedding_table_ = vocabulary_matrix("model.embed_tokens");
  return builder_.apply(ops::Embedding{.padding_id = config_.padding_id},
                        {builder_.column(kTokensColumn), embedding_table_});
}

std::string Blocks::begin_layer(size_t index) {
  builder_.next_block();
  return fmt::format("model.layers.{}.", index);
}

ValueId Blocks::norm(const std::string& name, ValueId x) {
  return builder_.apply(ops::RmsNorm{.eps = config_.norm_eps},
                        {x, norm_weight(name, config_.hidden)});
}

ValueId Blocks::attention(const std::string& name, const AttentionSpec& spec, ValueId x) {
  const Heads heads = spec.heads;
  const Parts projections = {{name + ".q_proj", heads.query_columns()},
                             {name + ".k_proj", heads.key_columns()},
                             {name + ".v_proj", heads.key_columns()}};
  ValueId qkv = linear(x, config_.hidden, projections, Placement::rows, spec.has_qkv_bias);
  if (spec.has_qk_norm) {
    const ValueId query_weight = norm_weight(name + ".q_norm", heads.size);
    const ValueId key_weight = norm_weight(name + ".k_norm", heads.size);
    qkv = builder_.apply(ops::QkNorm{.heads = heads, .eps = config_.norm_eps},
                         {qkv, query_weight, key_weight});
  }
  qkv = builder_.rope(qkv, heads, rope_table(spec));
  const ValueId attended = builder_.attention(qkv, heads, spec.softmax_scale);
  return linear(attended, heads.query_columns(), {{name + ".o_proj", config_.hidden}},
                Placement::columns, spec.has_output_bias);
}

ValueId Blocks::mlp(const std::string& name, const MlpSpec& spec, ValueId x) {
  const Parts projections = {{name + ".gate_proj", spec.width}, {name + ".up_proj", spec.width}};
  const ValueId gate_up = linear(x, config_.hidden, projections, Placement::rows, spec.has_bias);
  const ValueId gated = builder_.apply(ops::SwiGlu{}, {gate_up});
  return linear(gated, spec.width, {{name + ".down_proj", config_.hidden}}, Placement::columns,
                spec.has_bias);
}

ModelOutput Blocks::output(ValueId x) {
  builder_.next_block();
  return {.hidden_states = norm("model.norm", x),
          .head_weight = config_.tied_embeddings ? embedding_table_ : vocabulary_matrix("lm_head")};
}

ModelOutput llama_forward(Builder& builder, const ModelConfig& config) {
  Blocks b(builder, config);
  ValueId x = b.embedding();
  for (size_t index = 0; index < config.layers.size(); ++index) {
    const LayerSpec& layer = config.layers[index];
    const std::string at = b.begin_layer(index);
    x = b.add(x, b.attention(at + "self_attn", layer.attention, b.norm(at + "input_layernorm", x)));
    x = b.add(x, b.mlp(at + "mlp", layer.mlp, b.norm(at + "post_attention_layernorm", x)));
  }
  return b.output(x);
}

std::vector<std::pair<std::string, std::string>> gguf_tensor_names() {
  return {{"model.embed_tokens.", "token_embd."},
          {"model.norm.", "output_norm."},
          {"lm_head.", "output."},
          {"model.layers.", "blk."},
          {"input_layernorm", "attn_norm"},
          {"post_attention_layernorm", "ffn_norm"},
          {"self_attn.q_proj", "attn_q"},
          {"self_attn.k_proj", "attn_k"},
          {"self_attn.v_proj", "attn_v"},
          {"self_attn.o_proj", "attn_output"},
          {"self_attn.q_norm", "attn_q_norm"},
          {"self_attn.k_norm", "attn_k_norm"},
          {"mlp.gate_proj", "ffn_gate"},
          {"mlp.up_proj", "ffn_up"},
          {"mlp.down_proj", "ffn_down"}};
}

}  // namespace grappe
