#include "ir/builder.h"

#include "ir/step_values.h"

namespace grappe {

Builder::Builder(const GraphRequest& request) : request_(request) {
  graph_.cache_positions = request.cache_positions;
}

ValueId Builder::declare(Parameter parameter) {
  const Shape shape = parameter.local_shape(1, 0);
  const auto index = static_cast<int32_t>(graph_.parameters.size());
  graph_.parameters.push_back(std::move(parameter));
  return graph_.add_value({shape, request_.type, Storage::weights, index});
}

ValueId Builder::matrix(const std::vector<Rows>& parts, int64_t columns, Split split) {
  Parameter parameter{{}, split};
  for (const Rows& part : parts) parameter.parts.push_back({part.name, {part.count, columns}});
  return declare(std::move(parameter));
}

ValueId Builder::vector(const std::vector<Rows>& parts, Fill fill, Split split) {
  Parameter parameter{{}, split};
  for (const Rows& part : parts)
    parameter.parts.push_back({part.name, {part.count, 1}, true, fill});
  return declare(std::move(parameter));
}

ValueId Builder::ids(Storage storage) {
  return graph_.add_value({{request_.sequences * request_.seq_len, 1}, DType::i32, storage});
}

ValueId Builder::scalars() {
  return graph_.add_value({{1, sizeof(StepScalars)}, DType::u8, Storage::scalars});
}

// For the ops that know where a token stands.
ValueId Builder::apply_over(OpKind kind, std::vector<ValueId> inputs, Heads heads) {
  if (uses_cache()) inputs.push_back(scalars());
  if (request_.masks_documents) inputs.push_back(ids(Storage::positions));
  return graph_.apply(kind, std::move(inputs),
                      {.heads = heads,
                       .seq_len = static_cast<int32_t>(request_.seq_len),
                       .masks_documents = request_.masks_documents},
                      block_);
}

ValueId Builder::embedding(ValueId table, int32_t padding_id) {
  return graph_.apply(OpKind::embedding, {ids(Storage::tokens), table}, {.padding_id = padding_id},
                      block_);
}

ValueId Builder::rms_norm(ValueId x, ValueId weight, float eps) {
  return graph_.apply(OpKind::rms_norm, {x, weight}, {.eps = eps}, block_);
}

ValueId Builder::linear(ValueId x, ValueId weight) {
  return graph_.apply(OpKind::linear, {x, weight}, {}, block_);
}

ValueId Builder::add_bias(ValueId x, ValueId bias) {
  return graph_.apply(OpKind::add_bias, {x, bias}, {}, block_);
}

ValueId Builder::add(ValueId a, ValueId b) { return graph_.apply(OpKind::add, {a, b}, {}, block_); }

ValueId Builder::qk_norm(ValueId qkv, Heads heads, ValueId query_weight, ValueId key_weight,
                         float eps) {
  return graph_.apply(OpKind::qk_norm, {qkv, query_weight, key_weight},
                      {.heads = heads, .eps = eps}, block_);
}

ValueId Builder::rope(ValueId qkv, Heads heads) {
  const int64_t positions = uses_cache() ? request_.cache_positions : request_.seq_len;
  const ValueId table =
      graph_.add_value({{positions, heads.size}, DType::f32, Storage::rope_table});
  return apply_over(OpKind::rope, {qkv, table}, heads);
}

ValueId Builder::attention(ValueId qkv, Heads heads) {
  return apply_over(uses_cache() ? OpKind::cached_attention : OpKind::attention, {qkv}, heads);
}

ValueId Builder::swiglu(ValueId gate_up) {
  return graph_.apply(OpKind::swiglu, {gate_up}, {}, block_);
}

Graph Builder::head(ValueId x, ValueId weight) {
  if (request_.output == GraphRequest::Output::loss) {
    graph_.apply(OpKind::head_loss, {x, weight, ids(Storage::targets)}, {}, block_);
  } else if (request_.output == GraphRequest::Output::logits) {
    graph_.apply(OpKind::convert, {linear(x, weight)}, {}, block_);
  }
  graph_.blocks = block_ + 1;
  return std::move(graph_);
}

}  // namespace grappe
