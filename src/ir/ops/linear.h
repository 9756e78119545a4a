// The linear layer, y = x weight^T, and the two matmuls of its gradient. Those are separate ops, so
// that a zero-bubble schedule can put off the weight's.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

inline Cost matmul_cost(int64_t tokens, const TensorType& weight, int64_t bytes) {
  return {.flops = 2 * static_cast<double>(tokens) * static_cast<double>(weight.size()),
          .bytes = bytes};
}

// The head's matmuls also take the targets, and may skip the tokens that have none. Their rows of
// dy must be zero, and their rows of y are undefined.
inline void declare_optional_targets(Signature& s, int64_t tokens) {
  if (s.has_more_inputs()) s.token_input("targets", tokens);
}

struct LinearInputGradient {
  static constexpr std::string_view kName = "linear_input_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  bool accumulate = false;

  static void declare(Signature& s) {
    const TensorType dy = s.input("dy");
    const TensorType weight = s.input("weight", {.rows = dy.columns, .type = dy.type});
    declare_optional_targets(s, dy.rows);
    s.output("dx", {.rows = dy.rows, .columns = weight.columns, .type = dy.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return matmul_cost(operands.inputs[0].rows, operands.inputs[1],
                       streaming_cost(operands, accumulate).bytes);
  }
  auto operator<=>(const LinearInputGradient&) const = default;
};

struct LinearWeightGradient {
  static constexpr std::string_view kName = "linear_weight_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  bool accumulate = false;

  static void declare(Signature& s) {
    const TensorType dy = s.input("dy");
    const TensorType x = s.input("x", {.rows = dy.rows, .type = dy.type});
    declare_optional_targets(s, dy.rows);
    s.output("dweight", {.rows = dy.columns, .columns = x.columns, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    return matmul_cost(operands.inputs[0].rows, operands.outputs[0],
                       streaming_cost(operands, accumulate).bytes);
  }
  auto operator<=>(const LinearWeightGradient&) const = default;
};

struct Linear {
  static constexpr std::string_view kName = "linear";
  static constexpr OpRole kRole = OpRole::layer;

  bool accumulate = false;
  bool is_decoding = false;  // on a CPU, a row's bits then do not depend on the number of rows

  static void declare(Signature& s) {
    const TensorType x = s.input("x");
    const TensorType weight = s.input("weight", {.columns = x.columns, .type = x.type});
    declare_optional_targets(s, x.rows);
    s.output("y", {.rows = x.rows, .columns = weight.rows, .type = x.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return matmul_cost(operands.inputs[0].rows, operands.inputs[1],
                       streaming_cost(operands, accumulate).bytes);
  }
  static ShardingRule shard(ShardingContext& context) {
    const Placement weight = context.placements[1];
    // Megatron's column-parallel layer, and then its row-parallel one.
    if (weight == Placement::rows)
      return {.inputs = Placement::replicated, .outputs = Placement::columns};
    if (weight == Placement::columns)
      return {.inputs = Placement::columns, .outputs = Placement::partial};
    return {.inputs = Placement::rows, .outputs = Placement::rows};
  }
  static void backward(BackwardContext& pass) {
    pass.emit(LinearInputGradient{}, {pass.gradient(), pass.input(1)}, {0});
    pass.emit(LinearWeightGradient{}, {pass.gradient(), pass.input(0)}, {1});
  }
  auto operator<=>(const Linear&) const = default;
};

}  // namespace grappe::ops
