// RMSNorm over all query heads together, and over all key heads. It is two ops, so that tensor
// parallelism can sum the squares between them.
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

struct QkSquaresBackward {
  static constexpr std::string_view kName = "qk_squares_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 2;

  Heads heads{};

  void declare(Signature& s) const {
    const int64_t tokens = s.input("dsquares", {.columns = 2, .type = DType::f32}).rows;
    const TensorType qkv = s.input("qkv", {.rows = tokens, .columns = heads.qkv_columns()});
    s.input("dqkv from ScaleQk", like(qkv));
    s.output("dqkv", like(qkv));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const QkSquaresBackward&) const = default;
};

// Each token's sum of squares over its queries, and that over its keys.
struct QkSquares {
  static constexpr std::string_view kName = "qk_squares";
  static constexpr OpRole kRole = OpRole::layer;

  Heads heads{};

  void declare(Signature& s) const {
    const int64_t tokens = s.input("qkv", {.columns = heads.qkv_columns()}).rows;
    s.output("squares", {.rows = tokens, .columns = 2, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::partial};
  }
  void backward(BackwardContext& pass) const {
    pass.emit(QkSquaresBackward{heads},
              {pass.gradient(), pass.input(0), pass.take_partial_gradient(0)}, {0});
  }

  auto operator<=>(const QkSquares&) const = default;
};

struct ScaleQkBackward;

// Divides by the root mean squares, and multiplies by the weight: the queries', then the keys'.
struct ScaleQk {
  static constexpr std::string_view kName = "scale_qk";
  static constexpr OpRole kRole = OpRole::layer;
  using Backward = ScaleQkBackward;

  Heads heads{};
  Heads all_heads{};  // of all tensor ranks
  float eps = 0;

  TensorType declare_inputs(Signature& s) const {
    const TensorType qkv = s.input("qkv", {.columns = heads.qkv_columns()});
    s.input("squares", {.rows = qkv.rows, .columns = 2, .type = DType::f32});
    return qkv;
  }
  int64_t weights() const { return heads.query_columns() + heads.key_columns(); }
  void declare(Signature& s) const {
    const TensorType qkv = declare_inputs(s);
    s.input("weight", {.elements = weights(), .type = qkv.type});
    s.output("normed qkv", like(qkv));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    heads = context.local_heads(heads);
    return {.inputs = Placement::columns, .outputs = Placement::columns, .replicated_input = 1};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const ScaleQk&) const = default;
};

struct ScaleQkBackward {
  static constexpr std::string_view kName = "scale_qk_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  ScaleQk forward{};

  void declare(Signature& s) const {
    const TensorType qkv = forward.declare_inputs(s);
    s.input("weight", {.elements = forward.weights(), .type = qkv.type});
    s.input("dy", like(qkv));
    s.output("dqkv", like(qkv));
    s.output("dsquares", {.rows = qkv.rows, .columns = 2, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const ScaleQkBackward&) const = default;
};

struct ScaleQkWeightGradient {
  static constexpr std::string_view kName = "scale_qk_weight_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  ScaleQk forward{};
  bool accumulate = false;

  void declare(Signature& s) const {
    s.input("dy", like(forward.declare_inputs(s)));
    s.output("dweight", {.rows = forward.weights(), .columns = 1, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const ScaleQkWeightGradient&) const = default;
};

inline void ScaleQk::backward(BackwardContext& pass) const {
  pass.emit(ScaleQkBackward{.forward = *this},
            {pass.input(0), pass.input(1), pass.input(2), pass.gradient()}, {0, 1});
  pass.emit(ScaleQkWeightGradient{.forward = *this},
            {pass.input(0), pass.input(1), pass.gradient()}, {2});
}

}  // namespace grappe::ops
