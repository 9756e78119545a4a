#include "ir/graph.h"

#include "base/error.h"

namespace grappe {
namespace {

std::vector<Value> infer_outputs(const Graph& graph, const Op& op) {
  const Value& first = graph.values.at(op.inputs.at(0));
  const int64_t rows = first.shape.rows;
  const Heads& heads = op.attributes.heads;
  const auto input = [&](size_t index) { return graph.values.at(op.inputs.at(index)); };
  const auto activation = [&](int64_t columns) { return Value{{rows, columns}, first.type}; };
  const auto expect_columns = [&](int64_t columns) {
    if (first.shape.columns == columns) return;
    fail("{} in block {}: its input has {} columns, where {} are needed", name_of(op.kind),
         op.block, first.shape.columns, columns);
  };
  if (heads.query > 0) expect_columns(heads.qkv_columns());

  switch (op.kind) {
    case OpKind::embedding: return {{{rows, input(1).shape.columns}, input(1).type}};
    case OpKind::rms_norm:
    case OpKind::add_bias: expect_columns(input(1).shape.rows); [[fallthrough]];
    case OpKind::qk_norm:
    case OpKind::rope: return {activation(first.shape.columns)};
    case OpKind::add:
      expect_columns(input(1).shape.columns);
      return {activation(first.shape.columns)};
    case OpKind::linear:
      expect_columns(input(1).shape.columns);
      return {activation(input(1).shape.rows)};
    case OpKind::attention: {
      const int64_t length = op.attributes.seq_len;
      return {activation(heads.query_columns()), {{rows / length * heads.query, length}}};
    }
    case OpKind::cached_attention:
      return {activation(heads.query_columns()),
              {{graph.cache_positions, 2 * heads.key_columns()}, first.type, Storage::kv_cache}};
    case OpKind::swiglu: return {activation(first.shape.columns / 2)};
    case OpKind::convert: return {{first.shape, DType::f32, Storage::logits}};
    case OpKind::head_loss: expect_columns(input(1).shape.columns); return {};
    default: fail("{} is not a forward op", name_of(op.kind));
  }
}

}  // namespace

ValueId Graph::add_value(const Value& value) {
  values.push_back(value);
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::apply(OpKind kind, std::vector<ValueId> inputs, const Attributes& attributes,
                     int32_t block) {
  Op op{kind, std::move(inputs), {}, attributes, block};
  for (const Value& output : infer_outputs(*this, op)) op.outputs.push_back(add_value(output));
  ops.push_back(op);
  return op.outputs.empty() ? kNoValue : op.outputs.front();
}

std::vector<NamedTensor> Graph::named_tensors() const {
  std::vector<NamedTensor> tensors;
  for (const Parameter& parameter : parameters) {
    tensors.insert(tensors.end(), parameter.parts.begin(), parameter.parts.end());
  }
  return tensors;
}

int64_t Graph::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.local_shape(1, 0).size();
  return count;
}

double Graph::flops(const Op& op) const {
  const auto rows = static_cast<double>(values[op.inputs[0]].shape.rows);
  switch (op.kind) {
    case OpKind::linear:
    case OpKind::head_loss:
      return 2 * rows * static_cast<double>(values[op.inputs[1]].shape.size());
    case OpKind::attention:
      return 2 * rows * op.attributes.seq_len *
             static_cast<double>(op.attributes.heads.query_columns());
    default: return 0;
  }
}

}  // namespace grappe
