// Presents the linear op and its two gradients as one matmul, so that a back end needs one kernel.
#pragma once

#include "backend/device.h"

namespace grappe {

// c [m, n] = a [m, k] b [k, n]. A transposed a is stored as [k, m], and a transposed b as [n, k].
struct MatmulOperands {
  explicit MatmulOperands(const Launch& launch)
      : a(launch.inputs[0]),
        b(launch.inputs[1]),
        c(launch.outputs[0]),
        a_transposed(launch.op.is<ops::LinearWeightGradient>()),
        b_transposed(launch.op.is<ops::Linear>()),
        accumulate(launch.op.accumulates()),
        targets(launch.inputs.size() > 2 ? launch.inputs[2].as<const int32_t>() : nullptr),
        m(c.rows),
        n(c.columns),
        k(a_transposed ? a.rows : a.columns) {
    if (!kFloatTypes.contains(a.type)) fail_on_type(launch, a.type);
  }

  Operand a;
  Operand b;
  Operand c;
  bool a_transposed;
  bool b_transposed;
  bool accumulate;
  const int32_t* targets;  // for each stored row of a, or null: see ir/ops/linear.h
  int64_t m;
  int64_t n;
  int64_t k;
};

}  // namespace grappe
