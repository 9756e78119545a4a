// All row kernels. row_tools.h says what they are.
#pragma once

#include "backend/rows/expert_rows.h"
#include "backend/rows/head_layouts.h"
#include "backend/rows/linear_attention.h"
#include "backend/rows/muon.h"
#include "backend/rows/routing.h"
#include "backend/rows/sinks.h"
#include "backend/rows/whole_qk_norm.h"

namespace grappe::rows {

template <class Runner>
void run_any(const Launch& launch, const Runner& runner) {
  for (const Operand& input : launch.inputs) {
    if (input.type == DType::f16) fail_on_type(launch, input.type);
  }
  launch.op.visit_kernel<void>([&](const auto& op) {
    if constexpr (requires { run(op, launch, runner); }) {
      run(op, launch, runner);
    } else {
      fail_on_type(launch, launch.inputs[0].type);
    }
  });
}

}  // namespace grappe::rows
