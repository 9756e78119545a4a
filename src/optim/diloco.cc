// The outer optimizer is SGD with Nesterov momentum, as in the paper.
#include "optim/diloco.h"

#include <optional>
#include <string_view>

namespace grappe {
namespace {

class OuterNesterov : public Optimizer {
 public:
  explicit OuterNesterov(const OptimizerSection& settings)
      : lr_(static_cast<float>(settings.outer_lr)),
        momentum_(static_cast<float>(settings.outer_momentum)) {}

  std::vector<OptimizerState> state() const override { return {kWeights, kMomentum}; }

  void prepare(ParameterShard& shard, const Mesh& mesh, Program& program) const override {
    if (mesh.diloco == 1) return;
    program.instructions.push_back(
        {.op = ops::AllReduce{Group::diloco}, .outputs = {shard.master_weights()}});
  }

  void apply(ParameterShard& shard, Program& program) const override {
    std::vector updated = {shard.master_weights(), shard.state(kWeights), shard.state(kMomentum)};
    if (const std::optional<View> weights = shard.cast_weights()) updated.push_back(*weights);
    program.instructions.push_back(
        {.op = ops::OuterUpdate{}, .inputs = {program.scalars()}, .outputs = updated});
  }

  StepScalars scalars(const UpdateInputs& inputs) const override {
    return {.outer_lr = lr_,
            .outer_momentum = momentum_,
            .replica_weight = 1 / static_cast<float>(inputs.diloco_replicas)};
  }

 private:
  // As the last outer step left them.
  static constexpr OptimizerState kWeights{
      .name = "outer_weights", .starts_as_weights = true, .is_outer = true};
  static constexpr OptimizerState kMomentum{.name = "outer_momentum", .is_outer = true};

  float lr_;
  float momentum_;
};

}  // namespace

DiLoCo::DiLoCo(std::shared_ptr<const Optimizer> inner, const OptimizerSection& settings,
               int64_t sync_every)
    : inner_(std::move(inner)),
      outer_(std::make_unique<OuterNesterov>(settings)),
      sync_every_(sync_every) {}

std::vector<OptimizerState> DiLoCo::state() const {
  std::vector<OptimizerState> all = inner_->state();
  for (const OptimizerState& each : outer_->state()) all.push_back(each);
  return all;
}

}  // namespace grappe
