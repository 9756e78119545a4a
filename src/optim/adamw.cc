// The host computes the scalars that all elements share, in fp64.
#include "optim/adamw.h"

#include <cmath>
#include <optional>

namespace grappe {

AdamW::AdamW(const OptimizerSection& settings, int64_t seed)
    : settings_(settings), rounding_(seed, "rounding") {
  if (settings.moments == Moments::bf16) {
    first_moment_.type = DType::bf16;
    second_moment_.type = DType::bf16;
  } else if (settings.moments == Moments::eight_bit) {
    first_moment_.type = DType::e5m2;
    second_moment_.type = DType::ue6m2;
  }
}

void AdamW::prepare(ParameterShard& shard, const Mesh& /*mesh*/, Program& program) const {
  add_to_gradient_norm(shard, program);
}

void AdamW::apply(ParameterShard& shard, Program& program) const {
  std::vector updated = {shard.master_weights(), shard.state(first_moment_),
                         shard.state(second_moment_)};
  if (const std::optional<View> weights = shard.cast_weights()) updated.push_back(*weights);
  ops::AdamW op{.decays = shard.decays()};
  if (settings_.moments != Moments::fp32) op.position = shard.position();
  program.instructions.push_back(
      {.op = op, .inputs = {shard.gradient(), program.scalars()}, .outputs = updated});
}

StepScalars AdamW::scalars(const UpdateInputs& inputs) const {
  const auto bias_correction = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(inputs.step));
  };
  return {.lr = static_cast<float>(inputs.lr),
          .clip_scale = clip_scale(settings_.clip_norm, inputs.gradient_norm),
          .weight_keep = static_cast<float>(1 - inputs.lr * settings_.weight_decay),
          .step_size = static_cast<float>(inputs.lr / bias_correction(settings_.beta1)),
          .beta2 = static_cast<float>(settings_.beta2),
          .one_minus_beta1 = static_cast<float>(1 - settings_.beta1),
          .one_minus_beta2 = static_cast<float>(1 - settings_.beta2),
          .root_scale = static_cast<float>(1 / std::sqrt(bias_correction(settings_.beta2))),
          .eps = static_cast<float>(settings_.eps),
          .rounding_key = static_cast<uint32_t>(rounding_.bits(inputs.step))};
}

}  // namespace grappe
