// Finds each op's functions among those of ops/.
#include "backend/reference/reference.h"

#include "backend/reference/ops/attention.h"
#include "backend/reference/ops/causal_conv.h"
#include "backend/reference/ops/delta_rule.h"
#include "backend/reference/ops/elementwise.h"
#include "backend/reference/ops/experts.h"
#include "backend/reference/ops/gates.h"
#include "backend/reference/ops/head_layouts.h"
#include "backend/reference/ops/linear.h"
#include "backend/reference/ops/lora.h"
#include "backend/reference/ops/losses.h"
#include "backend/reference/ops/muon.h"
#include "backend/reference/ops/norms.h"
#include "backend/reference/ops/routing.h"
#include "backend/reference/ops/step.h"
#include "backend/reference/ops/whole_qk_norm.h"

namespace grappe::reference {

Matrices answer(const Op& op, const Matrices& inputs, Matrices outputs) {
  op.visit_kernel<void>([&](const auto& definition) { compute(definition, inputs, outputs); });
  return outputs;
}

std::vector<Example> examples(DType type, int scale) {
  Draws draw(type, scale);
  std::vector<Example> all;
  for (const Op& op : Op::all_with_kernels())
    all.push_back(op.visit_kernel<Example>(
        [&](const auto& definition) { return example(definition, draw); }));
  return all;
}

}  // namespace grappe::reference
