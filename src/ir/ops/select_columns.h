// Takes the same run of columns from each part of a row, such as each head.
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

struct SelectColumnsBackward;

struct SelectColumns {
  static constexpr std::string_view kName = "select_columns";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;
  using Backward = SelectColumnsBackward;

  int32_t stride = 1;  // the width of a part
  int32_t first = 0;
  int32_t count = 1;

  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    s.output("y", {.rows = x.rows, .columns = x.columns / stride * count, .type = x.type});
  }
  static Cost cost(const OperandTypes& operands) {
    return {.bytes = 2 * operands.outputs[0].bytes()};
  }
  static ShardingRule shard(ShardingContext& context) {
    return {.inputs = context.placements[0], .outputs = context.placements[0]};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const SelectColumns&) const = default;
};

struct SelectColumnsBackward {
  static constexpr std::string_view kName = "select_columns_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  SelectColumns forward{};

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy");
    s.output(
        "dx",
        {.rows = dy.rows, .columns = dy.columns / forward.count * forward.stride, .type = dy.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const SelectColumnsBackward&) const = default;
};

inline void SelectColumns::backward(BackwardContext& pass) const {
  pass.emit(SelectColumnsBackward{.forward = *this}, {pass.gradient()}, {0});
}

}  // namespace grappe::ops
