// AdamW as torch.optim.AdamW computes it, after clipping by the global gradient norm.
#pragma once

#include <string_view>
#include <vector>

#include "optim/optimizer.h"

namespace grappe {

class AdamW : public Optimizer {
 public:
  static constexpr std::string_view kFirstMoment = "first_moment";
  static constexpr std::string_view kSecondMoment = "second_moment";

  explicit AdamW(const OptimizerSection& settings) : settings_(settings) {}

  std::vector<OptimizerState> state() const override { return {{kFirstMoment}, {kSecondMoment}}; }
  void prepare(ParameterShard& shard, const Mesh& mesh, Program& program) const override;
  void apply(ParameterShard& shard, Program& program) const override;
  StepScalars scalars(const UpdateInputs& inputs) const override;

 private:
  OptimizerSection settings_;
};

}  // namespace grappe
