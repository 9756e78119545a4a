#include <algorithm>

#include "base/error.h"
#include "compile/passes/graph_passes.h"

namespace grappe {
namespace {

enum class Placement : uint8_t {
  whole,    // every rank has all of it
  tokens,   // each has some rows
  columns,  // each has some heads, some of the MLP's width, or some of the vocabulary
  partial,  // the value is the sum of what the ranks have
};

class TensorSharder {
 public:
  TensorSharder(const Graph& global, int degree, int rank)
      : global_(global), degree_(degree), rank_(rank), local_of_(global.values.size()) {
    local_.parameters = global.parameters;
    local_.blocks = global.blocks;
    local_.cache_positions = global.cache_positions;
  }

  Graph run() {
    for (const Op& op : global_.ops) rewrite(op);
    return std::move(local_);
  }

 private:
  struct Local {
    ValueId value = kNoValue;
    Placement placement = Placement::whole;
  };
  struct Rule {
    Placement input;  // of the activations
    Placement output;
  };

  Split split_of(ValueId weight) const {
    return global_.parameters[global_.values[weight].parameter].split;
  }

  Rule rule_for(const Op& op) const {
    constexpr Rule kByTokens{Placement::tokens, Placement::tokens};
    constexpr Rule kByColumns{Placement::columns, Placement::columns};
    switch (op.kind) {
      case OpKind::embedding: return {Placement::whole, Placement::partial};
      case OpKind::rms_norm:
      case OpKind::add: return kByTokens;
      case OpKind::add_bias: return split_of(op.inputs[1]) == Split::none ? kByTokens : kByColumns;
      case OpKind::linear:
      case OpKind::head_loss:
        switch (split_of(op.inputs[1])) {
          case Split::rows: return {Placement::whole, Placement::columns};
          case Split::columns: return {Placement::columns, Placement::partial};
          case Split::none: return kByTokens;
        }
        break;
      default: break;
    }
    return kByColumns;
  }

  ValueId collective(OpKind kind, ValueId input, int64_t rows, int32_t block) {
    Value value = local_.values[input];
    value.shape.rows = rows;
    const ValueId output = local_.add_value(value);
    local_.ops.push_back({kind, {input}, {output}, {.group = Group::tensor}, block});
    return output;
  }

  ValueId input_as(ValueId id, Placement wanted, const Op& op) {
    Value value = global_.values[id];
    Local& local = local_of_[id];
    if (value.storage != Storage::arena) {
      if (value.parameter >= 0) {
        value.shape = global_.parameters[value.parameter].local_shape(degree_, rank_);
      }
      if (local.value == kNoValue) local.value = local_.add_value(value);
      return local.value;
    }
    if (local.placement == wanted) return local.value;
    if (local.placement != Placement::tokens || wanted != Placement::whole) {
      fail("{} in block {}: its input is split along another axis than its weights",
           name_of(op.kind), op.block);
    }
    return collective(OpKind::all_gather, local.value, value.shape.rows, op.block);
  }

  void rewrite(const Op& op) {
    const Rule rule = rule_for(op);
    std::vector<ValueId> inputs;
    inputs.reserve(op.inputs.size());
    for (const ValueId input : op.inputs) inputs.push_back(input_as(input, rule.input, op));

    Attributes attributes = op.attributes;
    attributes.heads.query /= degree_;
    attributes.heads.key_value /= degree_;
    if (op.kind == OpKind::embedding || op.kind == OpKind::head_loss) {
      const int64_t vocabulary = global_.values[op.inputs[1]].shape.rows;
      attributes.first_id = static_cast<int32_t>(split_evenly(vocabulary, degree_, rank_).begin);
      attributes.counts_loss = rank_ == 0;
    }
    Local output{local_.apply(op.kind, inputs, attributes, op.block), rule.output};
    if (output.value == kNoValue) return;
    // Summed at once, so that no partial value crosses to another stage.
    if (output.placement == Placement::partial) {
      const int64_t rows =
          split_evenly(local_.values[output.value].shape.rows, degree_, rank_).size();
      output = {collective(OpKind::reduce_scatter, output.value, rows, op.block),
                Placement::tokens};
    }
    local_of_[op.outputs[0]] = output;
  }

  const Graph& global_;
  int degree_;
  int rank_;
  Graph local_;
  std::vector<Local> local_of_;
};

}  // namespace

Graph shard_tensors(const Graph& graph, int degree, int rank) {
  return degree == 1 ? graph : TensorSharder(graph, degree, rank).run();
}

bool can_shard_tensors(const Graph& graph, int degree) {
  const auto has_whole_heads = [&](const Op& op) {
    return op.attributes.heads.key_value % degree == 0;
  };
  const auto leaves_none_empty = [&](const Parameter& parameter) {
    return parameter.local_shape(degree, degree - 1).size() > 0;
  };
  return std::ranges::all_of(graph.ops, has_whole_heads) &&
         std::ranges::all_of(graph.parameters, leaves_none_empty);
}

}  // namespace grappe
