// The update of a router's bias: each element moves by a fixed step against its gradient's sign.
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

struct SignUpdate {
  static constexpr std::string_view kName = "sign_update";
  static constexpr OpRole kRole = OpRole::kernel;

  float step = 0;

  static void declare(Signature& s) {
    const TensorType gradient = s.input("gradient", {.type = kGradientTypes});
    s.output("weights", {.elements = gradient.size(), .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const SignUpdate&) const = default;
};

}  // namespace grappe::ops
