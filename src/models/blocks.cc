// Query, key and value share one matmul, and so do gate and up.
#include "models/blocks.h"

#include <tuple>

#include "base/token.h"

namespace grappe {
namespace {

std::vector<Builder::Rows> with_suffix(std::vector<Builder::Rows> parts, const char* suffix) {
  for (Builder::Rows& part : parts) part.name += suffix;
  return parts;
}

// One tensor, of which the parts are sections.
std::vector<Builder::Rows> fused(const std::string& name, const std::vector<Builder::Rows>& parts) {
  Builder::Rows whole{.name = name, .count = 0};
  for (const Builder::Rows& part : parts) {
    whole.count += part.count;
    whole.sections.push_back(part.count);
  }
  return {whole};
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
  return builder_.vector({{name + ".weight", size}},
                         config_.norm_offset == 0 ? Fill::ones : Fill::zeros,
                         Placement::replicated);
}

ValueId Blocks::vocabulary_matrix(const std::string& name) {
  return builder_.matrix({{name + ".weight", config_.vocabulary}}, config_.hidden, Placement::rows);
}

ValueId Blocks::rope_table(const AttentionSpec& spec) {
  for (const auto& [other, table] : rope_tables_) {
    if (other->rope == spec.rope && other->rotated() == spec.rotated()) return table;
  }
  const int64_t positions = builder_.positions();
  const ValueId table = builder_.constant({positions, spec.rotated()}, [=] {
    return grappe::rope_table(spec.rope, spec.rotated(), positions);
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
  return builder_.apply(ops::RmsNorm{.eps = config_.norm_eps, .weight_offset = config_.norm_offset},
                        {x, norm_weight(name, config_.hidden)});
}

ValueId Blocks::project_heads(const std::string& name, const AttentionSpec& spec, ValueId x) {
  const Heads heads = spec.heads;
  Parts projections = {{name + ".q_proj", heads.query_columns() * (spec.has_gate ? 2 : 1)},
                       {name + ".k_proj", heads.key_columns()},
                       {name + ".v_proj", heads.key_columns()}};
  if (spec.is_fused) projections = fused(name + ".qkv_proj", projections);
  return linear(x, config_.hidden, projections, Placement::rows, spec.has_qkv_bias);
}

ValueId Blocks::norm_heads(const std::string& name, const AttentionSpec& spec, ValueId qkv) {
  const Heads heads = spec.heads;
  if (!spec.has_qk_norm) return qkv;
  if (spec.norms_all_heads_together) {
    const ValueId weight = builder_.vector({{name + ".q_norm.weight", heads.query_columns()},
                                            {name + ".k_norm.weight", heads.key_columns()}},
                                           Fill::ones, Placement::rows);
    const ValueId squares = builder_.apply(ops::QkSquares{heads}, {qkv});
    return builder_.apply(ops::ScaleQk{.heads = heads, .all_heads = heads, .eps = config_.norm_eps},
                          {qkv, squares, weight});
  }
  const ValueId query_weight = norm_weight(name + ".q_norm", heads.size);
  const ValueId key_weight = norm_weight(name + ".k_norm", heads.size);
  return builder_.apply(
      ops::QkNorm{.heads = heads, .eps = config_.norm_eps, .weight_offset = config_.norm_offset},
      {qkv, query_weight, key_weight});
}

ValueId Blocks::project_latent_heads(const std::string& name, const AttentionSpec& spec,
                                     ValueId x) {
  const auto& [query_rank, rank, head] = spec.latent.value();
  const auto narrowed = [&](const char* module, int64_t width) {
    return linear(x, config_.hidden, {{name + module, width}}, Placement::replicated,
                  spec.has_qkv_bias);
  };
  const auto normed = [&](const char* module, int64_t width, ValueId narrow) {
    // Transformers does not give these norms the config's epsilon.
    return builder_.apply(ops::RmsNorm{.eps = 1e-6F}, {narrow, norm_weight(name + module, width)});
  };
  const auto as_heads = [&](const char* module, int64_t inputs, int64_t size, ValueId from) {
    return linear(from, inputs, {{name + module, spec.heads.query * size}}, Placement::rows, false);
  };

  ValueId q = kNoValue;
  if (query_rank > 0) {
    q = normed(".q_a_layernorm", query_rank, narrowed(".q_a_proj", query_rank));
    q = as_heads(".q_b_proj", query_rank, head.plain + head.rotary, q);
  } else {
    q = as_heads(".q_proj", config_.hidden, head.plain + head.rotary, x);
  }
  const auto width = static_cast<int32_t>(rank + head.rotary);
  const ValueId both = narrowed(".kv_a_proj_with_mqa", width);
  const auto part = [&](int32_t first, int32_t count) {
    return builder_.apply(ops::SelectColumns{.stride = width, .first = first, .count = count},
                          {both});
  };
  const ValueId latent = normed(".kv_a_layernorm", rank, part(0, width - head.rotary));
  const ValueId kv = as_heads(".kv_b_proj", rank, head.plain + head.value, latent);
  return builder_.apply(head, {q, kv, part(width - head.rotary, head.rotary)});
}

ValueId Blocks::attention(const std::string& name, const AttentionSpec& spec, ValueId x) {
  const Heads heads = spec.heads;
  ValueId qkv = spec.latent ? project_latent_heads(name, spec, x) : project_heads(name, spec, x);
  ValueId gates = kNoValue;
  if (spec.has_gate)
    std::tie(qkv, gates) = builder_.apply_for_two(ops::SplitQueryGates{heads}, {qkv});
  qkv = norm_heads(name, spec, qkv);
  if (spec.rotated() > 0) qkv = builder_.rope(qkv, heads, rope_table(spec));
  ValueId sinks = kNoValue;
  if (spec.has_sinks)
    sinks = builder_.vector({{name + ".sinks", heads.query}}, Fill::normal, Placement::rows);
  ValueId attended = builder_.attention(
      qkv, {.heads = heads, .softmax_scale = spec.softmax_scale, .window = spec.window}, sinks);
  const int32_t value_size = spec.latent ? spec.latent->head.value : heads.size;
  if (value_size < heads.size)
    attended =
        builder_.apply(ops::SelectColumns{.stride = heads.size, .count = value_size}, {attended});
  if (spec.has_gate) attended = builder_.apply(ops::Gate{}, {attended, gates});
  return linear(attended, int64_t{heads.query} * value_size, {{name + ".o_proj", config_.hidden}},
                Placement::columns, spec.has_output_bias);
}

ValueId Blocks::linear_attention(const std::string& name, const LinearAttentionSpec& spec,
                                 ValueId x) {
  const ops::DeltaHeads heads = spec.heads;
  const auto project = [&](const Parts& outputs) {
    return linear(x, config_.hidden, outputs, Placement::rows, false);
  };
  const std::vector sections = {heads.key_columns(), heads.key_columns(), heads.value_columns()};
  ValueId qkv = project({{name + ".in_proj_qkv", heads.qkv_columns(), sections}});
  const NamedTensor taps{.name = name + ".conv1d.weight",
                         .shape = {heads.qkv_columns(), spec.taps},
                         .sections = sections,
                         .is_convolution = true};
  qkv = builder_.causal_conv(qkv, builder_.parameter({.parts = {taps}, .split = Placement::rows}));
  const ValueId gates = builder_.apply(
      ops::DeltaGates{},
      {project({{name + ".in_proj_b", heads.values}, {name + ".in_proj_a", heads.values}}),
       builder_.vector({{name + ".A_log", heads.values}}, Fill::log_rate, Placement::rows),
       builder_.vector({{name + ".dt_bias", heads.values}}, Fill::ones, Placement::rows)});
  ValueId y = builder_.delta_rule(qkv, gates, heads);
  // This norm has no offset, whatever the others have.
  y = builder_.apply(ops::RmsNorm{.eps = config_.norm_eps, .head_size = heads.value_size},
                     {y, builder_.vector({{name + ".norm.weight", heads.value_size}}, Fill::ones,
                                         Placement::replicated)});
  y = builder_.apply(ops::Gate{.is_silu = true},
                     {y, project({{name + ".in_proj_z", heads.value_columns()}})});
  return linear(y, heads.value_columns(), {{name + ".out_proj", config_.hidden}},
                Placement::columns, false);
}

ValueId Blocks::mlp(const std::string& name, const MlpSpec& spec, ValueId x) {
  Parts projections = {{name + ".gate_proj", spec.width}, {name + ".up_proj", spec.width}};
  if (spec.is_fused) projections = fused(name + ".gate_up_proj", projections);
  const ValueId gate_up = linear(x, config_.hidden, projections, Placement::rows, spec.has_bias);
  const ValueId gated = builder_.apply(ops::SwiGlu{spec.is_gelu}, {gate_up});
  return linear(gated, spec.width, {{name + ".down_proj", config_.hidden}}, Placement::columns,
                spec.has_bias);
}

std::pair<ValueId, ValueId> Blocks::route(const std::string& name, const ExpertsSpec& spec,
                                          ValueId x) {
  const int64_t count = spec.router.experts;
  const ValueId weight = builder_.parameter(
      {.parts = {{name + ".weight", {count, config_.hidden}}}, .use = Parameter::Use::router});
  ValueId logits = builder_.apply(ops::Linear{}, {x, weight});
  if (spec.has_bias)
    logits = builder_.apply(
        ops::AddBias{},
        {logits, builder_.vector({{name + ".bias", count}}, Fill::zeros, Placement::replicated)});
  ValueId bias = kNoValue;
  if (spec.router.has_bias) {
    const NamedTensor tensor{.name = name + std::string(kRoutingBias),
                             .shape = {count, 1},
                             .is_vector = true,
                             .fill = Fill::zeros};
    bias = builder_.parameter({.parts = {tensor}, .use = Parameter::Use::routing_bias});
  }
  return builder_.route(spec.router, logits, bias, config_.sparse_layers());
}

ValueId Blocks::experts(const std::string& name, const ExpertsSpec& spec, ValueId x) {
  const int32_t count = spec.router.experts;
  const auto in_experts = [&](const Builder::ExpertRows& rows) {
    // The gate and the up projection are split by rows, and the down projection by columns.
    const auto project = [&](const char* module, Shape each, int32_t projections, ValueId from) {
      const bool is_down = projections == 1;
      NamedTensor tensor{.name = name + module + ".weight",
                         .shape = {each.rows * count * projections, each.columns},
                         .experts = count,
                         .projections = projections};
      const ValueId weight = builder_.parameter(
          {.parts = {tensor}, .split = is_down ? Placement::columns : Placement::rows});
      const ValueId y =
          builder_.apply(ops::GroupedLinear{rows.groups}, {from, weight, rows.offsets});
      if (!spec.has_bias) return y;
      tensor.name = name + module + ".bias";
      tensor.shape.columns = 1;
      tensor.is_vector = true;
      tensor.fill = Fill::zeros;
      std::vector inputs = {
          y, builder_.parameter(
                 {.parts = {tensor}, .split = is_down ? Placement::replicated : Placement::rows})};
      if (is_down) inputs.push_back(rows.weights);
      inputs.push_back(rows.offsets);
      return builder_.apply(ops::AddExpertBias{.groups = rows.groups, .is_weighted = is_down},
                            inputs);
    };
    const ValueId gate_up =
        project(".experts.gate_up_proj", {spec.width, config_.hidden}, 2, rows.x);
    const ValueId gated = builder_.apply(ops::ExpertGlu{.groups = rows.groups, .glu = spec.glu},
                                         {gate_up, rows.weights, rows.offsets});
    return project(".experts.down_proj", {config_.hidden, spec.width}, 1, gated);
  };
  const auto routing = route(fmt::format("{}.{}", name, spec.router_name), spec, x);
  const ValueId routed = builder_.through_experts(x, count, routing, in_experts);
  if (spec.shared_width == 0) return routed;
  if (!spec.gates_shared)
    return add(routed, mlp(name + ".shared_experts", {.width = spec.shared_width}, x));
  const ValueId shared = mlp(name + ".shared_expert", {.width = spec.shared_width}, x);
  const ValueId gate =
      linear(x, config_.hidden, {{name + ".shared_expert_gate", 1}}, Placement::replicated, false);
  return add(routed, builder_.apply(ops::Gate{}, {shared, gate}));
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
    const ValueId normed = b.norm(at + "input_layernorm", x);
    x = b.add(x, layer.linear_attention
                     ? b.linear_attention(at + "linear_attn", *layer.linear_attention, normed)
                     : b.attention(at + "self_attn", layer.attention, normed));
    x = b.add(x, b.mlp_or_experts(at + "mlp", layer, b.norm(at + "post_attention_layernorm", x)));
  }
  return b.output(x);
}

Renamings gguf_tensor_names() {
  return {{"model.embed_tokens.", "token_embd."},
          {"model.norm.", "output_norm."},
          {"lm_head.", "output."},
          {"model.layers.", "blk."},
          {"input_layernorm", "attn_norm"},
          {"post_attention_layernorm", "ffn_norm"},
          {"post_feedforward_layernorm", "post_ffw_norm"},
          {"linear_attn.in_proj_qkv", "attn_qkv"},
          {"linear_attn.in_proj_z", "attn_gate"},
          {"linear_attn.in_proj_b", "ssm_beta"},
          {"linear_attn.in_proj_a", "ssm_alpha"},
          {"linear_attn.A_log", "ssm_a"},
          {"linear_attn.dt_bias", "ssm_dt.bias"},
          {"linear_attn.conv1d", "ssm_conv1d"},
          {"linear_attn.norm", "ssm_norm"},
          {"linear_attn.out_proj", "ssm_out"},
          {"self_attn.qkv_proj", "attn_qkv"},
          {"self_attn.q_proj", "attn_q"},
          {"self_attn.k_proj", "attn_k"},
          {"self_attn.v_proj", "attn_v"},
          {"self_attn.o_proj", "attn_output"},
          {"self_attn.q_norm", "attn_q_norm"},
          {"self_attn.k_norm", "attn_k_norm"},
          {"self_attn.q_a_proj", "attn_q_a"},
          {"self_attn.q_a_layernorm", "attn_q_a_norm"},
          {"self_attn.q_b_proj", "attn_q_b"},
          {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
          {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
          {"self_attn.kv_b_proj", "attn_kv_b"},
          {"self_attn.sinks", "attn_sinks.weight"},
          {"block_sparse_moe", "mlp"},
          {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
          {"mlp.gate.", "ffn_gate_inp."},
          {"mlp.router.", "ffn_gate_inp."},
          {"mlp.experts.gate_proj", "ffn_gate_exps"},
          {"mlp.experts.up_proj", "ffn_up_exps"},
          {"mlp.experts.down_proj", "ffn_down_exps"},
          {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
          {"mlp.shared_expert.", "mlp.shared_experts."},
          {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
          {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
          {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
          {"mlp.gate_up_proj", "ffn_up"},
          {"mlp.gate_proj", "ffn_gate"},
          {"mlp.up_proj", "ffn_up"},
          {"mlp.down_proj", "ffn_down"}};
}

}  // namespace grappe
