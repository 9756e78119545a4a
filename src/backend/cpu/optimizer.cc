// The AdamW update and DiLoCo's outer step on the CPU.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/optimizer.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

Bf16* bf16_weights(const Launch& launch) {
  return launch.outputs.size() > 3 ? launch.outputs[3].as<Bf16>() : nullptr;
}

// `gradient` starts at element `begin`.
void adamw_run(const Launch& launch, const float* gradient, int64_t begin, int64_t end) {
  const StepScalars s = *launch.inputs[1].as<const StepScalars>();
  const float keep = launch.op.as<ops::AdamW>().decays ? s.weight_keep : 1;
  auto* weights = launch.outputs[0].as<float>();
  auto* exp_avg = launch.outputs[1].as<float>();
  auto* exp_avg_sq = launch.outputs[2].as<float>();
  Bf16* bf16 = bf16_weights(launch);
  for_lanes(begin, end, [=](int64_t i, auto n) HWY_ATTR {
    const Floats g = load(gradient + (i - begin), n) * splat(s.clip_scale);
    const Floats old_mean = load(exp_avg + i, n);
    const Floats mean = hn::MulAdd(g - old_mean, splat(s.one_minus_beta1), old_mean);
    const Floats mean_square =
        hn::MulAdd(g * splat(s.one_minus_beta2), g, load(exp_avg_sq + i, n) * splat(s.beta2));
    const Floats denominator = hn::MulAdd(hn::Sqrt(mean_square), splat(s.root_scale), splat(s.eps));
    const Floats weight =
        hn::NegMulAdd(mean / denominator, splat(s.step_size), load(weights + i, n) * splat(keep));
    store(mean, exp_avg + i, n);
    store(mean_square, exp_avg_sq + i, n);
    store(weight, weights + i, n);
    if (bf16 != nullptr) store(weight, bf16 + i, n);
  });
}

void adamw_kernel(const Launch& launch, const ThreadTeam& team) {
  const Operand& gradient = launch.inputs[0];
  if (!kGradientTypes.contains(gradient.type)) fail_on_type(launch, gradient.type);
  team.for_tiles(gradient.size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    if (gradient.type == DType::f32)
      return adamw_run(launch, gradient.as<float>() + begin, begin, end);
    std::array<float, 256> floats{};
    for (; begin < end; begin += std::ssize(floats)) {
      const int64_t count = std::min(end - begin, std::ssize(floats));
      const int64_t* fixed = gradient.as<int64_t>() + begin;
      for (int64_t i = 0; i < count; ++i)
        floats[i] = static_cast<float>(fixed[i]) / kGradientUnitsPerOne;
      adamw_run(launch, floats.data(), begin, begin + count);
    }
  });
}

// SGD with Nesterov momentum. Its gradient is the outer weights minus the mean of the replicas'
// weights, whose sum is in `weights`.
void outer_update_kernel(const Launch& launch, const ThreadTeam& team) {
  const StepScalars s = *launch.inputs[0].as<const StepScalars>();
  auto* weights = launch.outputs[0].as<float>();
  auto* outer_weights = launch.outputs[1].as<float>();
  auto* momentum = launch.outputs[2].as<float>();
  Bf16* bf16 = bf16_weights(launch);
  team.for_tiles(launch.outputs[0].size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    for_lanes(begin, end, [&](int64_t i, auto n) HWY_ATTR {
      const Floats start = load(outer_weights + i, n);
      const Floats g = hn::NegMulAdd(load(weights + i, n), splat(s.replica_weight), start);
      const Floats velocity = hn::MulAdd(load(momentum + i, n), splat(s.outer_momentum), g);
      const Floats weight =
          hn::NegMulAdd(hn::MulAdd(velocity, splat(s.outer_momentum), g), splat(s.outer_lr), start);
      store(velocity, momentum + i, n);
      store(weight, outer_weights + i, n);
      store(weight, weights + i, n);
      if (bf16 != nullptr) store(weight, bf16 + i, n);
    });
  });
}

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(adamw)
GRAPPE_EXPORT_KERNEL(outer_update)

}  // namespace grappe::cpu
#endif
