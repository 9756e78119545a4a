// Multiplies by a constant.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct Scale {
  static constexpr std::string_view kName = "scale";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr int kOverwritableInput = 0;

  float factor = 1;

  static void declare(Signature& s) {
    const TensorType x = s.input("x");
    s.output("y", like(x));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& context) {
    return {.inputs = context.placements[0], .outputs = context.placements[0]};
  }
  void backward(BackwardContext& pass) const { pass.emit(*this, {pass.gradient()}, {0}); }
  auto operator<=>(const Scale&) const = default;
};

}  // namespace grappe::ops
