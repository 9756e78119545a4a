// Shapes and costs come from each op's own definition.
#include "ir/graph.h"

#include <algorithm>

namespace grappe {

ValueId Graph::add_value(const Value& value) {
  values.push_back(value);
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_parameter(Parameter parameter, DType type) {
  const Shape shape = parameter.local_shape();
  parameters.push_back(std::move(parameter));
  return add_value({.shape = shape,
                    .type = type,
                    .region = {.kind = Region::Kind::weights},
                    .parameter = static_cast<int32_t>(parameters.size() - 1)});
}

Node& Graph::append(const Op& op, std::vector<ValueId> inputs, int32_t block) {
  Node node{.op = op, .inputs = std::move(inputs), .block = block};
  const bool reads_only_weights =
      std::ranges::all_of(node.inputs, [&](ValueId id) { return values[id].parameter >= 0; });
  for (const TensorType& output : op.infer_outputs(types_of(node.inputs))) {
    node.outputs.push_back(add_value({.shape = {output.rows, output.columns},
                                      .type = output.type,
                                      .is_derived_weight = reads_only_weights}));
  }
  return nodes.emplace_back(std::move(node));
}

Node& Graph::append_like(const Node& other, const Op& op, std::vector<ValueId> inputs) {
  Node& node = append(op, std::move(inputs), other.block);
  node.expert_chunk = other.expert_chunk;
  node.is_recomputed = other.is_recomputed;
  return node;
}

Graph Graph::without_nodes() const {
  return {.parameters = parameters,
          .constants = constants,
          .blocks = blocks,
          .tokens = tokens,
          .expert_loads = expert_loads,
          .mesh = mesh};
}

TensorTypes Graph::types_of(std::span<const ValueId> ids) const {
  TensorTypes types;
  for (const ValueId id : ids) types.push_back(values.at(id).tensor_type());
  return types;
}

OperandTypes Graph::operand_types(const Node& node) const {
  return {.inputs = types_of(node.inputs), .outputs = types_of(node.outputs)};
}

double Graph::flops(const Node& node) const { return node.op.cost(operand_types(node)).flops; }

std::vector<NamedTensor> Graph::named_tensors() const {
  std::vector<NamedTensor> tensors;
  for (const Parameter& parameter : parameters) {
    tensors.insert(tensors.end(), parameter.parts.begin(), parameter.parts.end());
  }
  return tensors;
}

int64_t Graph::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.local_shape().size();
  return count;
}

}  // namespace grappe
