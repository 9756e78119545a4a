// Shapes are inferred again, and all else that describes a value is kept.
#include "compile/passes/graph_rewriter.h"

#include <utility>

namespace grappe {

ValueId GraphRewriter::value_for(ValueId old) {
  if (new_of_[old] == kNoValue) new_of_[old] = graph_.add_value(old_.values[old]);
  return new_of_[old];
}

std::vector<ValueId> GraphRewriter::inputs_for(const Node& old) {
  std::vector<ValueId> inputs;
  inputs.reserve(old.inputs.size());
  for (const ValueId input : old.inputs) inputs.push_back(value_for(input));
  return inputs;
}

Node& GraphRewriter::copy(const Node& old, const Op& op, std::vector<ValueId> inputs) {
  if (op.is_collective()) {
    Node& node = graph_.nodes.emplace_back(old);
    node.inputs = std::move(inputs);
    node.outputs = {graph_.add_value(old_.values[old.outputs[0]])};
    replace(old.outputs[0], node.outputs[0]);
    return node;
  }
  Node& node = graph_.append_like(old, op, std::move(inputs));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Value& value = graph_.values[node.outputs[i]];
    const Shape shape = value.shape;
    value = old_.values[old.outputs[i]];
    value.shape = shape;
    replace(old.outputs[i], node.outputs[i]);
  }
  return node;
}

ValueId GraphRewriter::add(const Node& beside, const Op& op, std::vector<ValueId> inputs) {
  const Placements placements = graph_.values[inputs[0]].placements;
  const ValueId output = graph_.append_like(beside, op, std::move(inputs)).outputs[0];
  graph_.values[output].placements = placements;
  return output;
}

ValueId GraphRewriter::exchange(const Node& beside, const Op& collective, ValueId input,
                                int64_t rows) {
  Value value = graph_.values[input];
  value.shape.rows = rows;
  const ValueId output = graph_.add_value(value);
  graph_.nodes.push_back({.op = collective,
                          .inputs = {input},
                          .outputs = {output},
                          .block = beside.block,
                          .expert_chunk = beside.expert_chunk,
                          .is_recomputed = beside.is_recomputed});
  return output;
}

}  // namespace grappe
