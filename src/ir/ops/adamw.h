// AdamW's update, in place. The scalars hold the learning rate and all else that changes by step.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// Where a shard's elements lie in their named tensor, which stochastic rounding depends on.
struct TensorPosition {
  uint32_t tensor_key = 0;  // a hash of the name
  int64_t origin = 0;       // the index in the tensor of the first element of this rank's box
  int64_t first = 0;        // the index in that box of the shard's first element
  // For a box that is narrower than its tensor. Otherwise it counts as one long row.
  int64_t box_columns = INT64_MAX;
  int64_t tensor_columns = INT64_MAX;

  constexpr int64_t global_index(int64_t element) const {
    const int64_t at = first + element;
    return origin + (at < box_columns ? at : at / box_columns * tensor_columns + at % box_columns);
  }
  auto operator<=>(const TensorPosition&) const = default;
};

// The update uses the new moments in fp32. Narrower ones are rounded only to be stored.
struct AdamW {
  static constexpr std::string_view kName = "adamw";
  static constexpr OpRole kRole = OpRole::kernel;

  bool decays = false;
  TensorPosition position{};

  static void declare(Signature& s) {
    const TensorType gradient = s.input("gradient", {.type = kGradientTypes});
    s.scalars_input();
    const TensorType master =
        s.output("master weights", {.elements = gradient.size(), .type = DType::f32});
    const DType type =
        s.output("first moment", {.elements = master.size(), .type = kFloatTypes | DType::e5m2})
            .type;
    s.output("second moment",
             {.elements = master.size(), .type = type == DType::e5m2 ? DType::ue6m2 : type});
    if (s.has_more_outputs())
      s.output("bf16 weights", {.elements = master.size(), .type = DType::bf16});
  }
  static Cost cost(const OperandTypes& operands) {
    // It also reads the three that it updates.
    return {.bytes =
                operands.bytes() + operands.outputs[0].bytes() + 2 * operands.outputs[1].bytes()};
  }
  auto operator<=>(const AdamW&) const = default;
};

}  // namespace grappe::ops
