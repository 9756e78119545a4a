// The loss of direct preference optimization (DPO), for the pairs of one micro-batch.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"
#include "ir/step_values.h"

namespace grappe::ops {

// A pair's margin is the log-probability of its chosen answer minus that of its rejected one. Its
// loss is -log sigmoid(beta (margin - reference margin)). A token's weight is the derivative of the
// step's loss by that token's cross-entropy. Tokens outside pairs get zeros.
struct PreferenceLoss {
  static constexpr std::string_view kName = "preference_loss";
  static constexpr OpRole kRole = OpRole::kernel;

  float beta = 0;
  bool counts_loss = true;

  static void declare(Signature& s) {
    const int64_t tokens = s.token_input("targets").rows;
    const OperandPattern floats{.rows = tokens, .columns = 1, .type = DType::f32};
    s.token_input("sides", tokens);
    s.input("reference margins", floats);
    s.input("stats of each tensor rank", {.columns = tokens * kRowStatsFloats, .type = DType::f32});
    s.scalars_input();
    s.totals_output();
    s.output("token weights", floats);
    s.output("margins", floats);
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const PreferenceLoss&) const = default;
};

}  // namespace grappe::ops
