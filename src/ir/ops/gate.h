// Multiplies by the sigmoid or the SiLU of a gate, which has a value for each element or each
// token.
#pragma once

#include <utility>

#include "ir/op_definition.h"

namespace grappe::ops {

struct GateBackward;

struct Gate {
  static constexpr std::string_view kName = "gate";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;
  using Backward = GateBackward;

  bool is_silu = false;

  static std::pair<TensorType, TensorType> declare_inputs(Signature& s) {
    const TensorType x = s.input("x");
    const TensorType gate = s.input("gate", {.rows = x.rows, .type = x.type});
    s.require(gate.columns == x.columns || gate.columns == 1, "the gate has another width");
    return {x, gate};
  }
  static void declare(Signature& s) { s.output("y", like(declare_inputs(s).first)); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& context) {
    return {.inputs = context.placements[0], .outputs = context.placements[0]};
  }
  void backward(BackwardContext& pass) const;

  auto operator<=>(const Gate&) const = default;
};

struct GateBackward {
  static constexpr std::string_view kName = "gate_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 2;

  Gate forward{};

  static void declare(Signature& s) {
    const auto [x, gate] = Gate::declare_inputs(s);
    s.input("dy", like(x));
    s.output("dx", like(x));
    s.output("dgate", like(gate));
  }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }

  auto operator<=>(const GateBackward&) const = default;
};

inline void Gate::backward(BackwardContext& pass) const {
  pass.emit(GateBackward{.forward = *this}, {pass.input(0), pass.input(1), pass.gradient()},
            {0, 1});
}

}  // namespace grappe::ops
