// The linear layer of experts: each multiplies its own rows by its own block of the weight's rows.
#pragma once

#include "ir/op_definition.h"
#include "ir/ops/permute.h"

namespace grappe::ops {

inline Cost grouped_cost(const ExpertGroups& groups, const TensorType& weight,
                         const TensorType& first, const TensorType& second, int64_t weight_passes) {
  const int64_t each_expert = weight.size() / groups.experts;
  return {.flops = 2 * static_cast<double>(groups.used_rows()) * static_cast<double>(each_expert),
          .bytes = weight_passes * weight.bytes() + groups.used_bytes(first) +
                   groups.used_bytes(second)};
}

struct GroupedInputGradient {
  static constexpr std::string_view kName = "grouped_input_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  ExpertGroups groups{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy");
    const TensorType weight =
        s.input("weight", {.rows = groups.experts * dy.columns, .type = dy.type});
    groups.declare_offsets(s);
    s.output("dx", {.rows = dy.rows, .columns = weight.columns, .type = dy.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return grouped_cost(groups, operands.inputs[1], operands.inputs[0], operands.outputs[0], 1);
  }

  auto operator<=>(const GroupedInputGradient&) const = default;
};

struct GroupedWeightGradient {
  static constexpr std::string_view kName = "grouped_weight_gradient";
  static constexpr OpRole kRole = OpRole::kernel;

  ExpertGroups groups{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy");
    const TensorType x = s.input("x", {.rows = dy.rows, .type = dy.type});
    groups.declare_offsets(s);
    s.output("dweight",
             {.rows = groups.experts * dy.columns, .columns = x.columns, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const {
    return grouped_cost(groups, operands.outputs[0], operands.inputs[0], operands.inputs[1],
                        accumulate ? 2 : 1);
  }

  auto operator<=>(const GroupedWeightGradient&) const = default;
};

struct GroupedLinear {
  static constexpr std::string_view kName = "grouped_linear";
  static constexpr OpRole kRole = OpRole::layer;

  ExpertGroups groups{};
  bool accumulate = false;
  bool is_decoding = false;  // as in Linear

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    const TensorType weight = s.input("weight", {.columns = x.columns, .type = x.type});
    groups.declare_offsets(s);
    s.output("y", {.rows = x.rows, .columns = weight.rows / groups.experts, .type = x.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return grouped_cost(groups, operands.inputs[1], operands.inputs[0], operands.outputs[0], 1);
  }
  // Tensor ranks exchange nothing within the experts, and Unpermute's result is summed.
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = std::nullopt, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const {
    // The weight's comes first, so that its inputs are free before dx is made.
    pass.emit(GroupedWeightGradient{groups}, {pass.gradient(), pass.input(0), pass.input(2)}, {1});
    pass.emit(GroupedInputGradient{groups}, {pass.gradient(), pass.input(1), pass.input(2)}, {0});
  }

  auto operator<=>(const GroupedLinear&) const = default;
};

}  // namespace grappe::ops
