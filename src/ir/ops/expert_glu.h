// The gated activation of experts, times each row's routing weight. Weighing here, and not after
// the down projection, means that the backward pass does not need that projection's result.
#pragma once

#include <limits>

#include "ir/op_definition.h"
#include "ir/ops/permute.h"

namespace grappe::ops {

// g sigmoid(sharpness g) (u + up_offset), where g is the gate, at most `limit`, and u is the up
// projection, within `limit` of 0. The defaults give SwiGLU.
struct Glu {
  float sharpness = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;

  auto operator<=>(const Glu&) const = default;
};

struct ExpertGluBackward {
  static constexpr std::string_view kName = "expert_glu_backward";
  static constexpr OpRole kRole = OpRole::kernel;
  static constexpr int kOverwritableInput = 1;

  ExpertGroups groups{};
  Glu glu{};

  void declare(Signature& s) const {
    const TensorType dy = s.input("dy");
    const TensorType gate_up =
        s.input("gate_up", {.rows = dy.rows, .columns = 2 * dy.columns, .type = dy.type});
    const TensorType weights = s.input("weights", {.elements = dy.rows, .type = DType::f32});
    groups.declare_offsets(s);
    s.output("dgate_up", like(gate_up));
    s.output("dweights", like(weights));
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = 5 * groups.used_bytes(operands.inputs[0])};
  }

  auto operator<=>(const ExpertGluBackward&) const = default;
};

struct ExpertGlu {
  static constexpr std::string_view kName = "expert_glu";
  static constexpr OpRole kRole = OpRole::layer;
  static constexpr bool kIsCheap = true;

  ExpertGroups groups{};
  Glu glu{};

  void declare(Signature& s) const {
    const TensorType gate_up = s.input("gate_up");
    s.input("weights", {.elements = gate_up.rows, .type = DType::f32});
    groups.declare_offsets(s);
    s.output("y", {.rows = gate_up.rows, .columns = gate_up.columns / 2, .type = gate_up.type});
  }
  Cost cost(const OperandTypes& operands) const {
    return {.bytes = 3 * groups.used_bytes(operands.outputs[0])};
  }
  static ShardingRule shard(ShardingContext& /*context*/) {
    return {.inputs = std::nullopt, .outputs = Placement::columns};
  }
  void backward(BackwardContext& pass) const {
    pass.emit(ExpertGluBackward{.groups = groups, .glu = glu},
              {pass.gradient(), pass.input(0), pass.input(1), pass.input(2)}, {0, 1});
  }

  auto operator<=>(const ExpertGlu&) const = default;
};

}  // namespace grappe::ops
