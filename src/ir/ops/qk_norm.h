// RMSNorm over each query head and each key head. Value heads pass through.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct QkNormBackward;

struct QkNorm {
  static constexpr std::string_view kName = "qk_norm";
  static constexpr OpRole kRole = OpRole::layer;
  using Backward = QkNormBackward;

  Heads heads{};
  float eps = 0;
  float weight_offset = 0;  // as in RmsNorm

  void declare(Signature& s) const {
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    const OperandPattern weight{.rows = heads.size, .columns = 1, .type = qkv.type};
    s.input("query weight", weight);
    s.input("key weight", weight);
    s.output("normed qkv", like(qkv));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const QkNorm&) const = default;
};

struct QkNormBackward {
  static constexpr std::string_view kName = "qk_norm_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 0;

  QkNorm forward{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const Heads heads = forward.heads;
    const TensorType qkv = s.input("dy", {.columns = heads.qkv_columns()});
    s.input("qkv", like(qkv));
    const OperandPattern weight{.rows = heads.size, .columns = 1, .type = qkv.type};
    s.input("query weight", weight);
    s.input("key weight", weight);
    const OperandPattern dweight{.rows = heads.size, .columns = 1, .type = DType::f32};
    s.output("dqkv", like(qkv));
    s.output("dquery weight", dweight);
    s.output("dkey weight", dweight);
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }
  auto operator<=>(const QkNormBackward&) const = default;
};

inline void QkNorm::backward(BackwardContext& pass) const {
  pass.emit(QkNormBackward{.forward = *this},
            {pass.gradient(), pass.input(0), pass.input(1), pass.input(2)}, {0, 1, 2});
}

}  // namespace grappe::ops
