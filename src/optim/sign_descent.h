// The optimizer of a router's bias, as in DeepSeek V3: a fixed step against the sign of each
// expert's excess load. It has no state, and adds nothing to the gradient norm.
#pragma once

#include <vector>

#include "optim/optimizer.h"

namespace grappe {

class SignDescent : public Optimizer {
 public:
  explicit SignDescent(double step) : step_(static_cast<float>(step)) {}

  std::vector<OptimizerState> state() const override { return {}; }
  void prepare(ParameterShard& /*shard*/, const Mesh& /*mesh*/,
               Program& /*program*/) const override {}
  void apply(ParameterShard& shard, Program& program) const override {
    program.instructions.push_back({.op = ops::SignUpdate{step_},
                                    .inputs = {shard.gradient()},
                                    .outputs = {shard.master_weights()}});
  }
  StepScalars scalars(const UpdateInputs& /*inputs*/) const override { return {}; }

 private:
  float step_;
};

}  // namespace grappe
