// The cast to fp32, for frozen weights that are held in bf16.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct Cast {
  static constexpr std::string_view kName = "cast";
  static constexpr OpRole kRole = OpRole::inference;

  static void declare(Signature& s) {
    const TensorType x = s.input("x");
    s.output("y", {.rows = x.rows, .columns = x.columns, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& context) {
    return {.inputs = context.placements[0], .outputs = context.placements[0]};
  }
  auto operator<=>(const Cast&) const = default;
};

}  // namespace grappe::ops
