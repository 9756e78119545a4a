// Tensor parallelism: follows each op's sharding rule, and inserts the collectives between them.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/error.h"
#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

class TensorSharder {
 public:
  TensorSharder(const Graph& global, int degree, int rank)
      : global_(global),
        degree_(degree),
        rank_(rank),
        local_(global.without_nodes()),
        local_of_(global.values.size(), kNoValue) {
    local_.mesh.tensor = degree;
  }

  Graph run() {
    for (const Node& node : global_.nodes) rewrite(node);
    return std::move(local_);
  }

 private:
  Placement& placement_of(ValueId local) { return local_.values[local].placements.tensor; }

  // Parameters and inputs get their local value when they are first used.
  ValueId local_value(ValueId id) {
    if (local_of_[id] != kNoValue) return local_of_[id];
    Value value = global_.values[id];
    if (value.parameter >= 0) {
      const Parameter& parameter = global_.parameters[value.parameter];
      value.shape = parameter.local_shape({degree_, rank_});
      value.placements.tensor = parameter.split;
    }
    local_of_[id] = local_.add_value(value);
    return local_of_[id];
  }

  ValueId redistribute(const Op& collective, ValueId input, int64_t rows, Placement placement,
                       int32_t block) {
    Value value = local_.values[input];
    value.shape.rows = rows;
    value.placements.tensor = placement;
    const ValueId output = local_.add_value(value);
    local_.nodes.push_back(
        {.op = collective, .inputs = {input}, .outputs = {output}, .block = block});
    return output;
  }

  ValueId input_as(ValueId id, std::optional<Placement> needed, const Node& node) {
    const ValueId local = local_value(id);
    const Placement wanted = needed.value_or(placement_of(local));
    if (!global_.values[id].has_tokens() || placement_of(local) == wanted) return local;
    if (placement_of(local) != Placement::rows || wanted != Placement::replicated) {
      fail("{} in block {}: its input is {}, and must be {}", node.op.name(), node.block,
           name_of(placement_of(local)), name_of(wanted));
    }
    return redistribute(ops::AllGather{Group::tensor}, local, global_.values[id].shape.rows, wanted,
                        node.block);
  }

  void rewrite(const Node& node) {
    ShardingContext context{
        .degree = degree_, .rank = rank_, .global_inputs = global_.types_of(node.inputs)};
    for (const ValueId input : node.inputs)
      context.placements.push_back(placement_of(local_value(input)));
    Op op = node.op;
    const std::optional<ShardingRule> rule = op.shard(context);
    if (!rule) fail("{} has no sharding rule", op.name());

    std::vector<ValueId> inputs;
    inputs.reserve(node.inputs.size());
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      inputs.push_back(input_as(node.inputs[i], rule->of_input(i), node));
    const std::vector<ValueId> outputs = local_.append_like(node, op, inputs).outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      ValueId output = outputs[i];
      local_.values[output].region = global_.values[node.outputs[i]].region;
      local_.values[output].first_row = global_.values[node.outputs[i]].first_row;
      placement_of(output) = rule->outputs;
      // Summed at once, so that no partial value crosses to another stage.
      if (rule->outputs == Placement::partial) {
        const int64_t rows = split_evenly(local_.values[output].shape.rows, degree_, rank_).size();
        output = redistribute(ops::ReduceScatter{Group::tensor}, output, rows, Placement::rows,
                              node.block);
      }
      local_of_[node.outputs[i]] = output;
    }
  }

  const Graph& global_;
  int degree_;
  int rank_;
  Graph local_;
  std::vector<ValueId> local_of_;  // by global value
};

}  // namespace

Graph shard_tensors(const Graph& graph, int degree, int rank) {
  return TensorSharder(graph, degree, rank).run();
}

bool can_shard_tensors(const Graph& graph, int degree) {
  const auto has_whole_heads = [&](const Node& node) {
    ShardingContext context{.degree = degree,
                            .global_inputs = graph.types_of(node.inputs),
                            .placements = std::vector(node.inputs.size(), Placement::replicated)};
    Op(node.op).shard(context);
    return context.has_whole_heads;
  };
  const auto leaves_none_empty = [&](const Parameter& parameter) {
    return parameter.local_shape({degree, degree - 1}).size() > 0;
  };
  return std::ranges::all_of(graph.nodes, has_whole_heads) &&
         std::ranges::all_of(graph.parameters, leaves_none_empty);
}

}  // namespace grappe
