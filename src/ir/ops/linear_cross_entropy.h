// The output projection fused with its loss. A program holds it as chunks of tokens, so all logits
// never exist at once, and each chunk's gradients are computed while its logits are at hand.
#pragma once

#include <compare>
#include <string_view>
#include <vector>

#include "ir/op_definition.h"
#include "ir/ops/cross_entropy.h"
#include "ir/ops/linear.h"

namespace grappe::ops {

struct LinearCrossEntropy {
  static constexpr std::string_view kName = "linear_cross_entropy";
  static constexpr OpRole kRole = OpRole::composite;

  CrossEntropy loss{};
  bool gives_input_gradient = false;
  bool gives_weight_gradient = false;

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    const TensorType weight = s.input("weight", {.columns = x.columns, .type = x.type});
    s.token_input("targets", x.rows);
    if (gives_input_gradient) s.output("dx", like(x));
    if (gives_weight_gradient)
      s.output("dweight", {.rows = weight.rows, .columns = weight.columns, .type = DType::f32});
  }
  static Cost cost(const OperandTypes& operands) { return Linear::cost(operands); }
  ShardingRule shard(ShardingContext& context) {
    loss = {.first_id = context.first_row(1), .counts_loss = context.rank == 0};
    return {.inputs = Placement::replicated, .outputs = Placement::partial};
  }
  void backward(BackwardContext& pass) const {
    const LinearCrossEntropy fused{.loss = loss,
                                   .gives_input_gradient = pass.needs_gradient(0),
                                   .gives_weight_gradient = pass.needs_gradient(1)};
    std::vector<int> targets;
    if (fused.gives_input_gradient) targets.push_back(0);
    if (fused.gives_weight_gradient) targets.push_back(1);
    pass.fuse_into_forward(fused, targets);
  }
  auto operator<=>(const LinearCrossEntropy&) const = default;
};

}  // namespace grappe::ops
