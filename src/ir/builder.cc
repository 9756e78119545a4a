// Declares parameters and inputs, and appends the forward nodes.
#include "ir/builder.h"

#include <utility>

#include "base/token.h"
#include "ir/step_values.h"

namespace grappe {

ValueId Builder::matrix(const std::vector<Rows>& parts, int64_t columns, Placement split) {
  Parameter parameter{.parts = {}, .split = split};
  for (const Rows& part : parts) parameter.parts.push_back({part.name, {part.count, columns}});
  return graph_.add_parameter(std::move(parameter), request_.type);
}

ValueId Builder::vector(const std::vector<Rows>& parts, Fill fill, Placement split) {
  Parameter parameter{.parts = {}, .split = split};
  for (const Rows& part : parts) {
    parameter.parts.push_back(
        {.name = part.name, .shape = {part.count, 1}, .is_vector = true, .fill = fill});
  }
  return graph_.add_parameter(std::move(parameter), request_.type);
}

ValueId Builder::constant(Shape shape, Constant compute) {
  const Region region{.kind = Region::Kind::constant,
                      .index = static_cast<int32_t>(graph_.constants.size())};
  graph_.constants.push_back(std::move(compute));
  return graph_.add_value({.shape = shape, .type = DType::f32, .region = region});
}

ValueId Builder::column(std::string_view name, DType type) {
  return graph_.add_value({.shape = {request_.sequences * request_.seq_len, 1},
                           .type = type,
                           .region = column_region(name)});
}

ValueId Builder::scalars() {
  return graph_.add_value(
      {.shape = {1, sizeof(StepScalars)}, .type = DType::u8, .region = kScalars});
}

ValueId Builder::apply(const Op& op, std::vector<ValueId> inputs) {
  return graph_.append(op, std::move(inputs), block_).outputs.at(0);
}

ValueId Builder::rope(ValueId qkv, Heads heads, ValueId table) {
  std::vector inputs = {qkv, table};
  if (uses_cache()) inputs.push_back(scalars());
  if (request_.masks_documents) inputs.push_back(column(kPositionsColumn));
  return apply(ops::Rope{.heads = heads,
                         .seq_len = static_cast<int32_t>(request_.seq_len),
                         .masks_documents = request_.masks_documents},
               inputs);
}

ValueId Builder::attention(ValueId qkv, Heads heads, float softmax_scale) {
  if (uses_cache()) {
    const ops::CachedAttention op{.heads = heads,
                                  .cache_positions = request_.cache_positions,
                                  .softmax_scale = softmax_scale};
    const Node& node = graph_.append(op, {qkv, scalars()}, block_);
    store(node.outputs[1], kKvCache);
    return node.outputs[0];
  }
  std::vector inputs = {qkv};
  if (request_.masks_documents) inputs.push_back(column(kPositionsColumn));
  return apply(ops::Attention{.heads = heads,
                              .seq_len = static_cast<int32_t>(request_.seq_len),
                              .softmax_scale = softmax_scale,
                              .masks_documents = request_.masks_documents},
               inputs);
}

void Builder::end_with(const Op& loss, std::vector<ValueId> inputs) {
  graph_.append(loss, std::move(inputs), block_);
}

ModelOutput Builder::add_beside(const std::function<ModelOutput()>& forward,
                                const std::string& prefix, int32_t group) {
  const size_t first_node = graph_.nodes.size();
  const size_t first_parameter = graph_.parameters.size();
  const int32_t head = std::exchange(block_, 0);
  const ModelOutput output = forward();
  const int32_t own_head = std::exchange(block_, head);
  for (Node& node : std::span(graph_.nodes).subspan(first_node)) {
    if (node.block == own_head) {
      node.block = head;
    } else if (node.block > 0) {
      node.block = 1 + (node.block - 1) * (head - 1) / (own_head - 1);
    }
  }
  for (Parameter& parameter : std::span(graph_.parameters).subspan(first_parameter)) {
    parameter.group = group;
    for (NamedTensor& part : parameter.parts) part.name.insert(0, prefix);
  }
  return output;
}

Graph Builder::finish() {
  graph_.blocks = block_ + 1;
  return std::move(graph_);
}

}  // namespace grappe
