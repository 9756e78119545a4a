// Muon as torch.optim.Muon computes it with adjust_lr_fn = "match_rms_adamw". It reads the scalars
// of the AdamW that updates the other parameters.
#pragma once

#include <vector>

#include "optim/adamw.h"

namespace grappe {

class Muon : public Optimizer, public MatrixTransform {
 public:
  explicit Muon(const OptimizerSection& settings) : clip_norm_(settings.clip_norm) {}

  std::vector<OptimizerState> state() const override { return {kMomentum}; }
  void prepare(ParameterShard& shard, const Mesh& mesh, Program& program) const override;
  void apply(ParameterShard& shard, Program& program) const override;
  StepScalars scalars(const UpdateInputs& /*inputs*/) const override { return {}; }

  const MatrixTransform* matrix_transform() const override { return this; }
  void write(ParameterShard& shard, const ops::StackWindow& window, const View& stack,
             Program& program) const override;
  void transform(const View& stack, Shape matrix, Program& program) const override;

 private:
  // It is a moving average of the gradient, so a branch of an AdamW run goes on from that one's.
  static constexpr OptimizerState kMomentum{.name = AdamW::kFirstMoment};

  double clip_norm_;
};

}  // namespace grappe
