// The two gates of the gated delta rule. A row of the input has b for each head, and then a. A row
// of the result has beta = sigmoid(b), and then the log of the decay, -e^log_rate softplus(a +
// bias).
#pragma once

#include "ir/op_definition.h"

namespace grappe::ops {

struct DeltaGates {
  static constexpr std::string_view kName = "delta_gates";
  static constexpr OpRole kRole = OpRole::layer;

  static TensorType declare_inputs(Signature& s) {
    const TensorType x = s.input("b and a");
    for (const char* name : {"log rates", "bias"})
      s.input(name, {.rows = x.columns / 2, .columns = 1, .type = x.type});
    return x;
  }
  static OperandPattern gates_of(const TensorType& x) {
    return {.rows = x.rows, .columns = x.columns, .type = DType::f32};
  }
  static void declare(Signature& s) { s.output("gates", gates_of(declare_inputs(s))); }
  static Cost cost(const OperandTypes& operands) { return streaming_cost(operands); }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = Placement::columns, .outputs = Placement::columns};
  }
  static void backward(BackwardContext& pass);

  auto operator<=>(const DeltaGates&) const = default;
};

struct DeltaGatesBackward {
  static constexpr std::string_view kName = "delta_gates_backward";
  static constexpr OpRole kRole = OpRole::kernel;

  bool accumulate = false;

  static void declare(Signature& s) {
    const TensorType x = DeltaGates::declare_inputs(s);
    s.input("dgates", DeltaGates::gates_of(x));
    s.output("db and da", like(x));
    for (const char* name : {"dlog rates", "dbias"})
      s.output(name, {.rows = x.columns / 2, .columns = 1, .type = DType::f32});
  }
  Cost cost(const OperandTypes& operands) const { return streaming_cost(operands, accumulate); }

  auto operator<=>(const DeltaGatesBackward&) const = default;
};

inline void DeltaGates::backward(BackwardContext& pass) {
  pass.emit(DeltaGatesBackward{}, {pass.input(0), pass.input(1), pass.input(2), pass.gradient()},
            {0, 1, 2});
}

}  // namespace grappe::ops
