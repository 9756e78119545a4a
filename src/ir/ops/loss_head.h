// The output projection fused with its loss. A program holds it as chunks of tokens, so all logits
// never exist at once, and each chunk's gradients are computed while its logits are at hand.
#pragma once

#include <compare>
#include <string_view>
#include <vector>

#include "ir/ops/distillation_loss.h"
#include "ir/ops/linear.h"
#include "ir/ops/preference_loss.h"

namespace grappe::ops {

struct LossHead {
  static constexpr std::string_view kName = "loss_head";
  static constexpr OpRole kRole = OpRole::composite;

  enum class Loss : uint8_t { cross_entropy, preference, distillation };

  Loss loss = Loss::cross_entropy;
  PreferenceLoss preference{};
  DistillationLoss distillation{};
  int32_t first_added_id = -1;  // if set, the last input has the rows that train from there on
  int32_t first_id = 0;         // of this rank's part of the vocabulary
  bool counts_loss = true;      // one rank of a tensor group reports the loss
  int32_t first_token = 0;      // under context parallelism, x has only some of the columns' tokens
  bool gives_input_gradient = false;
  bool gives_weight_gradient = false;  // of the added rows, if there are any

  bool has_added_rows() const { return first_added_id >= 0; }
  int trained_input() const {
    if (!has_added_rows()) return 1;
    return loss == Loss::cross_entropy ? 3 : 5;
  }

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    TensorType trained = s.input("weight", {.columns = x.columns, .type = x.type});
    const int64_t tokens = s.token_input("targets").rows;
    s.require(first_token + x.rows <= tokens, "it has fewer targets than tokens");
    if (loss == Loss::preference) {
      s.token_input("sides", tokens);
      s.input("reference margins", {.rows = tokens, .columns = 1, .type = DType::f32});
    } else if (loss == Loss::distillation) {
      const TensorType teacher = s.input("teacher's x", {.rows = x.rows, .type = x.type});
      s.input("teacher's weight",
              {.rows = trained.rows, .columns = teacher.columns, .type = x.type});
    }
    if (has_added_rows()) trained = s.input("added rows", {.columns = x.columns, .type = x.type});
    if (gives_input_gradient) s.output("dx", like(x));
    if (gives_weight_gradient)
      s.output("dweight", {.rows = trained.rows, .columns = trained.columns, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    const auto flops_with = [&](int input) {
      return matmul_cost(operands.inputs[0].rows, operands.inputs[input], 0).flops;
    };
    double flops = flops_with(1) * (gives_input_gradient ? 2 : 1);
    if (gives_weight_gradient) flops += flops_with(trained_input());
    if (loss == Loss::distillation) flops += flops_with(4);
    return {.flops = flops, .bytes = operands.bytes()};
  }
  ShardingRule shard(ShardingContext& context) {
    first_id = context.first_row(1);
    counts_loss = context.rank == 0;
    return {.inputs = Placement::replicated, .outputs = Placement::partial};
  }
  void backward(BackwardContext& pass) const {
    LossHead fused = *this;
    fused.gives_input_gradient = pass.needs_gradient(0);
    fused.gives_weight_gradient = pass.needs_gradient(trained_input());
    std::vector<int> targets;
    if (fused.gives_input_gradient) targets.push_back(0);
    if (fused.gives_weight_gradient) targets.push_back(trained_input());
    pass.fuse_into_forward(fused, targets);
  }
  auto operator<=>(const LossHead&) const = default;
};

}  // namespace grappe::ops
