// For gated attention, whose projection gives each query head and then its gate: parts the gates
// from the queries, keys and values.
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

struct SplitQueryGatesBackward {
  static constexpr std::string_view kName = "split_query_gates_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  Heads heads{};

  void declare(Signature& s) const {
    TensorType qkv = s.input("dqkv", {.columns = heads.qkv_columns()});
    s.input("dgates", {.rows = qkv.rows, .columns = heads.query_columns(), .type = qkv.type});
    qkv.columns += heads.query_columns();
    s.output("dprojected", like(qkv));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const SplitQueryGatesBackward&) const = default;
};

struct SplitQueryGates {
  static constexpr std::string_view kName = "split_query_gates";
  static constexpr OpRole kRole = OpRole::layer;

  Heads heads{};

  void declare(Signature& s) const {
    const TensorType x =
        s.input("projected", {.columns = heads.qkv_columns() + heads.query_columns()});
    s.output("qkv", {.rows = x.rows, .columns = heads.qkv_columns(), .type = x.type});
    s.output("gates", {.rows = x.rows, .columns = heads.query_columns(), .type = x.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const {
    pass.emit(SplitQueryGatesBackward{heads}, {pass.gradient(0), pass.gradient(1)}, {0});
  }

  auto operator<=>(const SplitQueryGates&) const = default;
};

}  // namespace grappe::ops
