// The sum of two tensors of one shape. It also sums fixed-point gradients.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct Add {
  static constexpr std::string_view kName = "add";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr int kOverwritableInput = 0;

  static void declare(Signature& s) {
    const TensorType a = s.input("a", {.type = kFloatTypes | DType::i64});
    s.input("b", like(a));
    s.output("a + b", like(a));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& context) {
    return {.inputs = context.placements[0], .outputs = context.placements[0]};
  }
  static void backward(BackwardContext& pass) {
    pass.pass_on(pass.gradient(), 0);
    pass.pass_on(pass.gradient(), 1);
  }
  auto operator<=>(const Add&) const = default;
};

}  // namespace grappe::ops
