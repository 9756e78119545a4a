// Moves the logits of added tokens, whose rows of a frozen head train, into and out of all logits.
// Column i of the narrow operand is column `first` + i of the wide one, which may lack it.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

struct AddColumns {
  static constexpr std::string_view kName = "add_columns";
  static constexpr OpRole kRole = OpRole::kernel;

  int32_t first = 0;

  static void declare(Signature& s) {
    const TensorType narrow = s.input("added logits");
    s.output("logits", {.rows = narrow.rows, .type = narrow.type});
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = 3 * operands.inputs[0].bytes()};
  }
  auto operator<=>(const AddColumns&) const = default;
};

// Gives zeros for the columns that are lacking.
struct TakeColumns {
  static constexpr std::string_view kName = "take_columns";
  static constexpr OpRole kRole = OpRole::kernel;

  int32_t first = 0;

  static void declare(Signature& s) {
    const TensorType wide = s.input("dlogits");
    s.output("added dlogits", {.rows = wide.rows, .type = wide.type});
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = 2 * operands.outputs[0].bytes()};
  }
  auto operator<=>(const TakeColumns&) const = default;
};

}  // namespace grappe::ops
