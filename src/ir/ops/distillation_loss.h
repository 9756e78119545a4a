// The loss of knowledge distillation and its gradient, on one tensor rank's part of the vocabulary.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"
#include "ir/step_values.h"

namespace grappe::ops {

// (1 - weight) CE + weight T^2 KL(teacher || student), where the KL divergence is at temperature T.
// Each rank adds its part of that sum to the totals. The gradient may overwrite the logits.
struct DistillationLoss {
  static constexpr std::string_view kName = "distillation_loss";
  static constexpr OpRole kRole = OpRole::kernel;
  // A rank's stats are those of all rows for the student, then for the student at T, and then for
  // the teacher at T.
  static constexpr int64_t kSoftmaxes = 3;

  float weight = 0;
  float temperature = 1;
  int32_t first_id = 0;
  bool counts_cross_entropy = true;

  static void declare(Signature& s) {
    const TensorType logits = s.input("logits");
    s.input("teacher's logits", like(logits));
    s.token_input("targets", logits.rows);
    s.input("stats of each tensor rank",
            {.columns = kSoftmaxes * logits.rows * kRowStatsFloats, .type = DType::f32});
    s.scalars_input();
    s.totals_output();
    s.output("dlogits", like(logits));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const DistillationLoss&) const = default;
};

}  // namespace grappe::ops
