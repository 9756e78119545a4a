// SwiGLU: silu(gate) * up, where a row of the input holds the gate and then the up projection.
#pragma once

#include <compare>
#include <string_view>

#include "ir/op_definition.h"

namespace grappe::ops {

// GELU in its tanh form is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr float kGeluLinear = 1.5957691216F;
constexpr float kGeluCubic = 0.0713548163F;

struct SwiGluBackward;

struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;
  using Backward = SwiGluBackward;

  bool is_gelu = false;  // GeGLU, with GELU in the place of SiLU

  static void declare(Signature& s) {
    const TensorType gate_up = s.input("gate_up");
    s.output("y", {.rows = gate_up.rows, .columns = gate_up.columns / 2, .type = gate_up.type});
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const;
  auto operator<=>(const SwiGlu&) const = default;
};

struct SwiGluBackward {
  static constexpr std::string_view kName = "swiglu_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 1;

  SwiGlu forward{};

  static void declare(Signature& s) {
    const TensorType dy = s.input("dy");
    const TensorType gate_up =
        s.input("gate_up", {.rows = dy.rows, .columns = 2 * dy.columns, .type = dy.type});
    s.output("dgate_up", like(gate_up));
    if (s.has_more_outputs()) s.output("y, recomputed", like(dy));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  auto operator<=>(const SwiGluBackward&) const = default;
};

inline void SwiGlu::backward(BackwardContext& pass) const {
  pass.emit(SwiGluBackward{.forward = *this}, {pass.gradient(), pass.input(0)}, {0});
}

}  // namespace grappe::ops
