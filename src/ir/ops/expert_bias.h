// Adds each expert's bias to its rows. After ExpertGlu, the bias takes the row's weight too.
#pragma once

#include "ir/op_definition.h"
#include "ir/ops/permute.h"

namespace grappe::ops {

struct ExpertBiasGradient {
  static constexpr std::string_view kName = "expert_bias_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  ExpertGroups groups{};
  bool is_weighted = false;
  float factor = 1;
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy");
    if (is_weighted) s.input("weights", {.elements = dy.rows, .type = DType::f32});
    groups.declare_offsets(s);
    s.output("dbias", {.rows = groups.experts * dy.columns, .columns = 1, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = groups.used_bytes(operands.inputs[0])};
  }

  auto operator<=>(const ExpertBiasGradient&) const = default;
};

// The gradient of the rows' weights.
struct ExpertBiasRowGradient {
  static constexpr std::string_view kName = "expert_bias_row_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  ExpertGroups groups{};
  float factor = 1;

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy");
    s.input("bias", {.elements = groups.experts * dy.columns, .type = dy.type});
    groups.declare_offsets(s);
    s.output("dweights", {.rows = dy.rows, .columns = 1, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = groups.used_bytes(operands.inputs[0])};
  }

  auto operator<=>(const ExpertBiasRowGradient&) const = default;
};

struct AddExpertBias {
  static constexpr std::string_view kName = "add_expert_bias";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr int kOverwritableInput = 0;

  ExpertGroups groups{};
  bool is_weighted = false;
  float factor = 1;  // 0 on the tensor ranks that leave a bias of partial sums to the first

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    s.input("bias", {.elements = groups.experts * x.columns, .type = x.type});
    if (is_weighted) s.input("weights", {.elements = x.rows, .type = DType::f32});
    groups.declare_offsets(s);
    s.output("y", like(x));
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = 2 * groups.used_bytes(operands.inputs[0])};
  }
  ShardingRule shard(ShardingContext& context) {
    if (context.placements[1] == Placement::replicated && context.rank > 0) factor = 0;
    return {.inputs = std::nullopt, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const {
    const ValueId offsets = pass.input(is_weighted ? 3 : 2);
    std::vector inputs = {pass.gradient(), offsets};
    if (is_weighted) {
      inputs.insert(inputs.begin() + 1, pass.input(2));
      pass.emit(ExpertBiasRowGradient{.groups = groups, .factor = factor},
                {pass.gradient(), pass.input(1), offsets}, {2});
    }
    pass.emit(ExpertBiasGradient{.groups = groups, .is_weighted = is_weighted, .factor = factor},
              inputs, {1});
    pass.pass_on(pass.gradient(), 0);
  }

  auto operator<=>(const AddExpertBias&) const = default;
};

}  // namespace grappe::ops
