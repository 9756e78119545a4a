// DiLoCo wraps any inner optimizer. Replicas along the mesh's diloco axis take inner steps on their
// own, and every `sync_every` steps an outer step moves the outer weights towards their mean.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "optim/optimizer.h"

namespace grappe {

class DiLoCo : public Optimizer {
 public:
  DiLoCo(std::shared_ptr<const Optimizer> inner, const OptimizerSection& settings,
         int64_t sync_every);

  std::vector<OptimizerState> state() const override;
  void prepare(ParameterShard& shard, const Mesh& mesh, Program& program) const override {
    inner_->prepare(shard, mesh, program);
  }
  void apply(ParameterShard& shard, Program& program) const override {
    inner_->apply(shard, program);
  }
  StepScalars scalars(const UpdateInputs& inputs) const override { return inner_->scalars(inputs); }
  const MatrixTransform* matrix_transform() const override { return inner_->matrix_transform(); }

  const Optimizer* outer() const override { return outer_.get(); }
  bool takes_outer_step(int64_t step, int64_t steps) const override {
    return step % sync_every_ == 0 || step == steps;
  }

 private:
  std::shared_ptr<const Optimizer> inner_;
  std::unique_ptr<const Optimizer> outer_;
  int64_t sync_every_;
};

}  // namespace grappe
