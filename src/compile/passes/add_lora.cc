// Adapters are made of ops that have sharding and backward rules, so later passes know nothing of
// them.
#include "compile/passes/add_lora.h"

#include <algorithm>
#include <utility>

namespace grappe {
namespace {

std::string module_of(const NamedTensor& weight) {
  return weight.name.substr(0, weight.name.size() - kWeight.size());
}

// Null unless the node multiplies by a weight that can have an adapter.
const Parameter* adaptable_weight(const Graph& graph, const Node& node) {
  if (!node.op.is<ops::Linear, ops::GroupedLinear>()) return nullptr;
  const Parameter& weight = graph.parameters[graph.values[node.inputs[1]].parameter];
  return weight.use == Parameter::Use::ordinary ? &weight : nullptr;
}

class AdapterAdder {
 public:
  AdapterAdder(Graph& graph, const LoraSpec& lora) : graph_(graph), lora_(lora) {}

  void run(ModelOutput& output) {
    for (Parameter& parameter : graph_.parameters) parameter.group = kFrozenGroup;
    const bool has_added_tokens = !lora_.added_tokens.empty();
    ValueId table = kNoValue;
    for (const Node& node : std::exchange(graph_.nodes, {})) {
      if (adaptable_weight(graph_, node) != nullptr) {
        adapt_linear(node);
      } else if (node.op.is<ops::Embedding>() && has_added_tokens) {
        table = node.inputs[1];
        output.added_rows = adapt_embedding(node);
      } else {
        graph_.nodes.push_back(node);
      }
    }
    if (!has_added_tokens) return;
    if (output.head_weight != table) output.added_rows = added_rows_of(output.head_weight);
    output.first_added_id = static_cast<int32_t>(lora_.added_tokens.begin);
  }

 private:
  Parameter& parameter_of(ValueId weight) {
    return graph_.parameters[graph_.values[weight].parameter];
  }

  ValueId apply(const Op& op, std::vector<ValueId> inputs, const Node& beside) {
    return graph_.append_like(beside, op, std::move(inputs)).outputs[0];
  }

  // The sum takes the place of the node's output, so that its readers need no change.
  void add_as_output(ValueId frozen, ValueId trained, const Node& node) {
    graph_.nodes.push_back({.op = ops::Add{},
                            .inputs = {frozen, trained},
                            .outputs = node.outputs,
                            .block = node.block,
                            .expert_chunk = node.expert_chunk});
  }

  void adapt_linear(const Node& node) {
    Parameter& base = parameter_of(node.inputs[1]);
    base.group = kBaseGroup;
    // Each matrix is split on the side that it shares with the base, so only `rank` values for each
    // token pass between tensor ranks.
    const auto split_if = [&](Placement side) {
      return base.split == side ? side : Placement::replicated;
    };
    Parameter a{.parts = {}, .split = split_if(Placement::columns), .group = kTrainedGroup};
    Parameter b{.parts = {}, .split = split_if(Placement::rows), .group = kTrainedGroup};
    ops::BlockDiagonal diagonal{.scale = static_cast<float>(lora_.scale())};
    for (size_t i = 0; i < base.parts.size(); ++i) {
      const std::string module = module_of(base.parts[i]);
      const NamedTensor& part = base.parts[i];
      const Shape shape = part.shape;
      diagonal.parts.at(i) = {static_cast<int32_t>(shape.rows), lora_.adapts(module)};
      if (!lora_.adapts(module)) continue;
      a.parts.push_back({.name = module + std::string(kLoraA),
                         .shape = {int64_t{lora_.rank} * std::max(part.experts, 1), shape.columns},
                         .fill = Fill::uniform,
                         .experts = part.experts});
      b.parts.push_back({.name = module + std::string(kLoraB),
                         .shape = {shape.rows, lora_.rank},
                         .fill = Fill::zeros,
                         .experts = part.experts,
                         .projections = part.projections,
                         .sections = part.sections});
    }
    if (a.parts.empty()) return graph_.nodes.push_back(node);

    if (node.op.is<ops::GroupedLinear>()) return adapt_experts(node, std::move(a), std::move(b));

    // In this order each sum follows the adapter's matmul, in both passes: see fuse_matmul_add.
    const ValueId x = node.inputs[0];
    const DType type = graph_.values[x].type;
    const ValueId narrow =
        apply(ops::Linear{}, {x, graph_.add_parameter(std::move(a), type)}, node);
    const ValueId frozen = apply(node.op, node.inputs, node);
    if (!b.parts[0].sections.empty()) {
      // The sections share one adapter, so they are no blocks of a diagonal.
      const ValueId scaled = apply(ops::Scale{diagonal.scale}, {narrow}, node);
      return add_as_output(
          frozen, apply(ops::Linear{}, {scaled, graph_.add_parameter(std::move(b), type)}, node),
          node);
    }
    const ValueId matrix = apply(diagonal, {graph_.add_parameter(std::move(b), type)}, node);
    add_as_output(frozen, apply(ops::Linear{}, {narrow, matrix}, node), node);
  }

  void adapt_experts(const Node& node, Parameter a, Parameter b) {
    const ValueId x = node.inputs[0];
    const ValueId offsets = node.inputs[2];
    const DType type = graph_.values[x].type;
    ValueId narrow = apply(node.op, {x, graph_.add_parameter(std::move(a), type), offsets}, node);
    narrow = apply(ops::Scale{static_cast<float>(lora_.scale())}, {narrow}, node);
    const ValueId frozen = apply(node.op, node.inputs, node);
    add_as_output(frozen,
                  apply(node.op, {narrow, graph_.add_parameter(std::move(b), type), offsets}, node),
                  node);
  }

  ValueId added_rows_of(ValueId table) {
    const NamedTensor& whole = parameter_of(table).parts[0];
    const NamedTensor rows{.name = module_of(whole) + std::string(kAddedRows),
                           .shape = {lora_.added_tokens.size(), whole.shape.columns}};
    return graph_.add_parameter({.parts = {rows}, .group = kTrainedGroup},
                                graph_.values[table].type);
  }

  ValueId adapt_embedding(const Node& node) {
    ops::Embedding lookup = node.op.as<ops::Embedding>();
    lookup.first_id = static_cast<int32_t>(lora_.added_tokens.begin);
    const ValueId rows = added_rows_of(node.inputs[1]);
    const ValueId frozen = apply(node.op, node.inputs, node);
    add_as_output(frozen, apply(lookup, {node.inputs[0], rows}, node), node);
    return rows;
  }

  Graph& graph_;
  const LoraSpec& lora_;
};

}  // namespace

bool LoraSpec::adapts(std::string_view module) const {
  return std::ranges::any_of(targets, [&](const std::string& target) {
    return module == target ||
           (module.ends_with(target) && module[module.size() - target.size() - 1] == '.');
  });
}

void add_lora(Graph& graph, ModelOutput& output, const LoraSpec& lora) {
  AdapterAdder(graph, lora).run(output);
}

std::vector<std::string> linear_modules(const Graph& graph) {
  std::vector<std::string> modules;
  for (const Node& node : graph.nodes) {
    const Parameter* weight = adaptable_weight(graph, node);
    if (weight == nullptr) continue;
    for (const NamedTensor& part : weight->parts) modules.push_back(module_of(part));
  }
  return modules;
}

}  // namespace grappe
