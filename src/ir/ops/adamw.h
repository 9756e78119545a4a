// AdamW's update, in place. The scalars hold the learning rate and all else that changes by step.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct AdamW {
  static constexpr std::string_view kName = "adamw";
  static constexpr OpRole kRole = OpRole::kernel;

  bool decays = false;

  static void declare(Signature& s) {
    const TensorType gradient = s.input("gradient", {.type = kGradientTypes});
    s.scalars_input();
    const TensorType master =
        s.output("master weights", {.elements = gradient.size(), .type = DType::f32});
    s.output("first moment", like(master));
    s.output("second moment", like(master));
    if (s.has_more_outputs())
      s.output("bf16 weights", {.elements = master.size(), .type = DType::bf16});
  }
  static Cost cost(const OperandTypes& operands) {
    // It also reads the three that it updates.
    return {.bytes = operands.bytes() + 3 * operands.outputs[0].bytes()};
  }
  auto operator<=>(const AdamW&) const = default;
};

}  // namespace grappe::ops
