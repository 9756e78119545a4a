// RMSNorm over each token, alone or fused with the residual sum before it.
#pragma once

#include <compare>
#include <string_view>
#include <vector>

#include "ir/op_definition.h"

namespace grappe::ops {

struct RmsNormBackward;

struct RmsNorm {
  static constexpr std::string_view kName = "rms_norm";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;
  using Backward = RmsNormBackward;

  float eps = 0;
  float weight_offset = 0;  // is added to the weight, as in Gemma's (1 + w)
  int32_t head_size = 0;    // if above 0, each head is normalized on its own, with the same weight

  int64_t width_in(const TensorType& x) const { return head_size > 0 ? head_size : x.columns; }
  void declare(Signature& s) const {
    const TensorType x = s.input("x");
    s.input("weight", {.rows = width_in(x), .columns = 1, .type = x.type});
    s.output("y", like(x));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  ShardingRule shard(ShardingContext& /*context*/) const {
    const Placement placement = head_size > 0 ? Placement::columns : Placement::rows;
    return {.inputs = placement, .outputs = placement};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const RmsNorm&) const = default;
};

struct RmsNormBackward {
  static constexpr std::string_view kName = "rms_norm_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 0;

  RmsNorm forward{};
  bool accumulate = false;

  void declare(Signature& s) const {
    const TensorType x = s.input("dy");
    s.input("x", like(x));
    s.input("weight", {.rows = forward.width_in(x), .columns = 1, .type = x.type});
    if (s.has_more_inputs()) s.input("dx from other uses", like(x));
    s.output("dx", like(x));
    s.output("dweight", {.rows = forward.width_in(x), .columns = 1, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }
  auto operator<=>(const RmsNormBackward&) const = default;
};

inline void RmsNorm::backward(BackwardContext& pass) const {
  std::vector inputs = {pass.gradient(), pass.input(0), pass.input(1)};
  // The residual connection's gradient, which the kernel adds as it goes.
  if (const ValueId other = pass.take_partial_gradient(0); other != kNoValue)
    inputs.push_back(other);
  pass.emit(RmsNormBackward{.forward = *this}, inputs, {0, 1});
}

// The norm of a + b, as that sum is stored.
struct AddRmsNorm {
  static constexpr std::string_view kName = "add_rms_norm";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 1;

  RmsNorm norm{};

  void declare(Signature& s) const {
    const TensorType x = s.input("a");
    s.input("b", like(x));
    s.input("weight", {.rows = norm.width_in(x), .columns = 1, .type = x.type});
    s.output("y", like(x));
    s.output("a + b", like(x));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const AddRmsNorm&) const = default;
};

}  // namespace grappe::ops
