// Turns NF4 weights into the type that a matmul reads.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  static constexpr OpRole kRole = OpRole::kernel;

  static void declare(Signature& s) {
    const TensorType blocks = s.input("blocks", {.type = DType::nf4});
    s.output("weight",
             {.rows = blocks.rows, .columns = blocks.columns * values_per_element(DType::nf4)});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const Dequantize&) const = default;
};

}  // namespace grappe::ops
