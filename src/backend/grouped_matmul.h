// Presents one expert's part of a grouped matmul, or of its two gradients, as an ordinary matmul.
#pragma once

#include <cstdint>

#include "backend/device.h"

namespace grappe {

class GroupedMatmul {
 public:
  // As in MatmulOperands.
  struct Part {
    Operand a;
    Operand b;
    Operand c;
  };

  explicit GroupedMatmul(const Launch& launch)
      : groups(launch.op.expert_groups().value()),
        whole{launch.inputs[0], launch.inputs[1], launch.outputs[0]},
        offsets(launch.inputs[2].as<const int32_t>()),
        a_transposed(launch.op.is<ops::GroupedWeightGradient>()),
        b_transposed(launch.op.is<ops::GroupedLinear>()),
        accumulate(launch.op.accumulates()) {
    if (!kFloatTypes.contains(whole.a.type)) fail_on_type(launch, whole.a.type);
  }

  // It reads the offsets, so it must run where they are.
  constexpr Part part(int64_t expert) const {
    const Range tokens = groups.rows_of(offsets, expert);
    const Range weights = Range{expert, expert + 1}.scaled(weight_rows());
    return {.a = rows_of(whole.a, tokens),
            .b = rows_of(whole.b, a_transposed ? tokens : weights),
            .c = rows_of(whole.c, a_transposed ? weights : tokens)};
  }
  constexpr int64_t weight_rows() const {
    return (a_transposed ? whole.c : whole.b).rows / groups.experts;
  }

  ops::ExpertGroups groups;
  Part whole;
  const int32_t* offsets;
  bool a_transposed;
  bool b_transposed;
  bool accumulate;

 private:
  static constexpr Operand rows_of(Operand x, Range rows) {
    x.data += rows.begin * x.columns * size_of(x.type);
    x.rows = rows.size();
    return x;
  }
};

}  // namespace grappe
