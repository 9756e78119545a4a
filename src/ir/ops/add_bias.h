// Adds a vector to each row.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct BiasGradient {
  static constexpr std::string_view kName = "bias_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  bool accumulate = false;

  static void declare(Signature& s) {
    const TensorType dy = s.input("dy");
    s.output("dbias", {.rows = dy.columns, .columns = 1, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }
  auto operator<=>(const BiasGradient&) const = default;
};

struct AddBias {
  static constexpr std::string_view kName = "add_bias";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr int kOverwritableInput = 0;

  static void declare(Signature& s) {
    const TensorType x = s.input("x");
    s.input("bias", {.rows = x.columns, .columns = 1, .type = x.type});
    s.output("y", like(x));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& context) {
    const bool is_split = context.placements[1] != Placement::replicated;
    const Placement placement = is_split ? Placement::columns : Placement::rows;
    return {.inputs = placement, .outputs = placement};
  }
  static void backward(BackwardContext& pass) {
    pass.emit(BiasGradient{}, {pass.gradient()}, {1});
    pass.pass_on(pass.gradient(), 0);
  }
  auto operator<=>(const AddBias&) const = default;
};

}  // namespace grappe::ops
