// The AdamW update and DiLoCo's outer step on the CPU.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/optimizer.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "base/narrow_floats.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

Bf16* bf16_weights(const Launch& launch) {
  return launch.outputs.size() > 3 ? launch.outputs[3].as<Bf16>() : nullptr;
}

constexpr int64_t kRun = 256;  // elements that are widened to fp32 at a time

// The three pointers are to element `begin`.
void adamw_run(const Launch& launch, const float* gradient, float* exp_avg, float* exp_avg_sq,
               int64_t begin, int64_t count) {
  const StepScalars s = *launch.inputs[1].as<const StepScalars>();
  const float keep = launch.op.as<ops::AdamW>().decays ? s.weight_keep : 1;
  float* weights = launch.outputs[0].as<float>() + begin;
  Bf16* bf16 = launch.outputs.size() > 3 ? bf16_weights(launch) + begin : nullptr;
  for_lanes(0, count, [=](int64_t i, auto n) HWY_ATTR {
    const Floats g = load(gradient + i, n) * splat(s.clip_scale);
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

// For up to kRun elements of one row.
template <class First, class Second>
void narrow_adamw_run(const Launch& launch, const float* gradient, int64_t begin, int64_t count) {
  auto* __restrict first = launch.outputs[1].as<typename First::Bits>() + begin;
  auto* __restrict second = launch.outputs[2].as<typename Second::Bits>() + begin;
  std::array<float, kRun> mean;         // NOLINT(*-member-init): written before it is read
  std::array<float, kRun> mean_square;  // NOLINT(*-member-init)
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    mean[i] = First::decode(first[i]);
    mean_square[i] = Second::decode(second[i]);
  }
  adamw_run(launch, gradient, mean.data(), mean_square.data(), begin, count);

  const ops::TensorPosition& position = launch.op.as<ops::AdamW>().position;
  const uint32_t key =
      rounding_bits(launch.inputs[1].as<const StepScalars>()->rounding_key, position.tensor_key);
  const auto index = static_cast<uint32_t>(position.global_index(begin));
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t random = rounding_bits(key, index + static_cast<uint32_t>(i));
    first[i] = First::encode(mean[i], random & 0xffffU);
    second[i] = Second::encode(mean_square[i], random >> 16U);
  }
}

void adamw_tile(const Launch& launch, int64_t begin, int64_t end) {
  const Operand& gradient = launch.inputs[0];
  const DType moments = launch.outputs[1].type;
  const ops::TensorPosition& position = launch.op.as<ops::AdamW>().position;
  const bool is_all_fp32 = gradient.type == DType::f32 && moments == DType::f32;
  std::array<float, kRun> floats{};
  while (begin < end) {
    const int64_t rest_of_row =
        position.box_columns - (position.first + begin) % position.box_columns;
    const int64_t count = is_all_fp32 ? end - begin : std::min({end - begin, kRun, rest_of_row});
    const float* values = floats.data();
    if (gradient.type == DType::f32) {
      values = gradient.as<float>() + begin;
    } else {
      const int64_t* fixed = gradient.as<int64_t>() + begin;
      for (int64_t i = 0; i < count; ++i)
        floats[i] = static_cast<float>(fixed[i]) / kGradientUnitsPerOne;
    }
    if (moments == DType::f32) {
      adamw_run(launch, values, launch.outputs[1].as<float>() + begin,
                launch.outputs[2].as<float>() + begin, begin, count);
    } else if (moments == DType::bf16) {
      narrow_adamw_run<StochasticBf16, StochasticBf16>(launch, values, begin, count);
    } else {
      narrow_adamw_run<E5m2, Ue6m2>(launch, values, begin, count);
    }
    begin += count;
  }
}

void adamw_kernel(const Launch& launch, const ThreadTeam& team) {
  const Operand& gradient = launch.inputs[0];
  if (!kGradientTypes.contains(gradient.type)) fail_on_type(launch, gradient.type);
  team.for_tiles(gradient.size(), kTileElements,
                 [&](int64_t begin, int64_t end) HWY_ATTR { adamw_tile(launch, begin, end); });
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
