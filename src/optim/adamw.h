// AdamW as torch.optim.AdamW computes it, after clipping by the global gradient norm.
#pragma once

#include <string_view>
#include <vector>

#include "base/random.h"
#include "optim/optimizer.h"

namespace grappe {

class AdamW : public Optimizer {
 public:
  static constexpr std::string_view kFirstMoment = "first_moment";
  static constexpr std::string_view kSecondMoment = "second_moment";

  AdamW(const OptimizerSection& settings, int64_t seed);

  std::vector<OptimizerState> state() const override { return {first_moment_, second_moment_}; }
  void prepare(ParameterShard& shard, const Mesh& mesh, Program& program) const override;
  void apply(ParameterShard& shard, Program& program) const override;
  StepScalars scalars(const UpdateInputs& inputs) const override;

 private:
  OptimizerSection settings_;
  RandomStream rounding_;
  OptimizerState first_moment_{kFirstMoment};
  OptimizerState second_moment_{kSecondMoment};
};

}  // namespace grappe
