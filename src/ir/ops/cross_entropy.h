// The cross-entropy loss and its gradient, on all of the vocabulary or on one tensor rank's part.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>

#include "ir/op_definition.h"
#include "ir/step_values.h"

namespace grappe::ops {

// One RowStats for each row of this rank's logits that has a target. The others are undefined.
struct SoftmaxStats {
  static constexpr std::string_view kName = "softmax_stats";
  static constexpr OpRole kRole = OpRole::kernel;

  int32_t first_id = 0;   // of this rank's part of the vocabulary
  float temperature = 1;  // divides the logits

  static void declare(Signature& s) {
    const TensorType logits = s.input("logits");
    s.token_input("targets", logits.rows);
    s.output("stats", {.elements = logits.rows * kRowStatsFloats, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const SoftmaxStats&) const = default;
};

// Adds the loss to the totals. The gradient may overwrite the logits.
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";
  static constexpr OpRole kRole = OpRole::kernel;

  int32_t first_id = 0;
  bool counts_loss = true;     // one rank of a tensor group reports the loss
  bool weighs_tokens = false;  // each row's gradient has its own scale, in place of the step's

  void declare(Signature& s) const {
    const TensorType logits = s.input("logits");
    s.token_input("targets", logits.rows);
    if (weighs_tokens) {
      s.input("token weights", {.rows = logits.rows, .columns = 1, .type = DType::f32});
    } else {
      s.scalars_input();
    }
    if (s.has_more_inputs())
      s.input("stats of each tensor rank",
              {.columns = logits.rows * kRowStatsFloats, .type = DType::f32});
    s.totals_output();
    if (s.has_more_outputs()) s.output("dlogits", like(logits));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const CrossEntropy&) const = default;
};

}  // namespace grappe::ops
