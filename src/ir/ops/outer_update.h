// DiLoCo's outer step, in place: SGD with Nesterov momentum on how far the replicas went on
// average.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// The master weights hold the sum of the replicas' weights before, and the new weights after.
struct OuterUpdate {
  static constexpr std::string_view kName = "outer_update";
  static constexpr OpRole kRole = OpRole::kernel;

  static void declare(Signature& s) {
    s.scalars_input();
    const TensorType master = s.output("master weights", {.type = DType::f32});
    s.output("outer weights", like(master));
    s.output("outer momentum", like(master));
    if (s.has_more_outputs())
      s.output("bf16 weights", {.elements = master.size(), .type = DType::bf16});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const OuterUpdate&) const = default;
};

}  // namespace grappe::ops
