// The GPU kernels of the optimizer step: fixed-point gradient accumulation, the squared gradient
// norm, AdamW, and DiLoCo's outer step.
#include "backend/cuda/kernel_tools.cuh"
#include "base/narrow_floats.h"

namespace grappe::cuda {
namespace {

constexpr int kSquaresPerThread = 128;

template <int N>
void add_fixed(const Launch& launch, const Queue& queue) {
  const auto* in = launch.inputs[0].as<float>();
  const auto* scalars = launch.inputs[1].as<StepScalars>();
  auto* out = launch.outputs[0].as<Pack<int64_t, N>>();
  auto* totals = launch.outputs[1].as<StepTotals>();
  const bool accumulate = launch.op.accumulates();
  for_each(queue, launch.inputs[0].size() / N, [=] __device__(int64_t pack) {
    const Floats<N> v = load<N>(in + pack * N);
    Pack<int64_t, N> sum = accumulate ? out[pack] : Pack<int64_t, N>{};
    for (int i = 0; i < N; ++i) {
      if (fabsf(v[i]) <= scalars->fixed_limit) {
        sum[i] += llrintf(v[i] * kGradientUnitsPerOne);
      } else {
        add_atomically(totals->invalid, 1);
      }
    }
    out[pack] = sum;
  });
}

// Calls body(index) for the thread's packs of the block's kThreads * kSquaresPerThread elements.
template <int N, class Body>
__device__ void for_own_packs(int64_t size, const Body& body) {
  const int64_t begin = int64_t{blockIdx.x} * kThreads * kSquaresPerThread;
  for (int step = 0; step < kSquaresPerThread / N; ++step) {
    const int64_t i = begin + (int64_t{step} * kThreads + threadIdx.x) * N;
    if (i < size) body(i);
  }
}

__device__ void add_squares_atomically(StepTotals& totals, const StepTotals& part) {
  add_atomically(totals.invalid, part.invalid);
  for (int digit = 0; digit < kSquareDigits; ++digit)
    add_atomically(totals.squares[digit], part.squares[digit]);
}

template <int N>
__global__ void __launch_bounds__(kThreads)
    float_squares_kernel(const float* values, int64_t size, StepTotals* totals) {
  float sum = 0;
  for_own_packs<N>(size, [&](int64_t i) {
    const Floats<N> v = load<N>(values + i);
    for (int j = 0; j < N; ++j) sum = fmaf(v[j], v[j], sum);
  });
  sum = across_block(sum, Sum());
  if (threadIdx.x != 0) return;
  StepTotals part;
  part.add_squares(sum);
  add_squares_atomically(*totals, part);
}

template <int N>
__global__ void __launch_bounds__(kThreads)
    fixed_squares_kernel(const int64_t* values, int64_t size, StepTotals* totals) {
  StepTotals part;
  for_own_packs<N>(size, [&](int64_t i) {
    const auto v = *reinterpret_cast<const Pack<int64_t, N>*>(values + i);
    for (int j = 0; j < N; ++j) {
      const __int128_t square = __int128_t{v[j]} * v[j];
      part.add_square_units(static_cast<uint64_t>(square), 0);
      part.add_square_units(static_cast<uint64_t>(square >> 64), 2);
    }
  });
  for (int digit = 0; digit < kSquareDigits; ++digit)
    part.squares[digit] = across_warp(part.squares[digit], Sum());
  if (lane_index() != 0) return;
  part.carry();  // or the digits of billions of elements would overflow
  add_squares_atomically(*totals, part);
}

template <int N>
void add_squares(const Launch& launch, const Queue& queue) {
  const Operand& x = launch.inputs[0];
  const int64_t blocks = ceil_div(x.size(), int64_t{kThreads} * kSquaresPerThread);
  auto* totals = launch.outputs[0].as<StepTotals>();
  if (!kGradientTypes.contains(x.type)) fail_on_type(launch, x.type);
  if (x.type == DType::i64)
    return start(queue, fixed_squares_kernel<N>, blocks, x.as<int64_t>(), x.size(), totals);
  start(queue, float_squares_kernel<N>, blocks, x.as<float>(), x.size(), totals);
}

// The fp32 weights that an update changes, and their copy in bf16 if there is one.
struct UpdatedWeights {
  explicit UpdatedWeights(const Launch& launch)
      : master(launch.outputs[0].as<float>()),
        bf16(launch.outputs.size() > 3 ? launch.outputs[3].as<Bf16>() : nullptr) {}

  template <int N>
  __device__ void store_both(const Floats<N>& values, int64_t at) const {
    store(values, master + at);
    if (bf16 != nullptr) store(values, bf16 + at);
  }

  float* master;
  Bf16* bf16;
};

// Has the form of the formats in base/narrow_floats.h.
struct Fp32 {
  using Bits = float;
  __device__ static float decode(float value) { return value; }
  __device__ static float encode(float value, uint32_t /*random*/) { return value; }
};

template <class Gradient, int N, class First, class Second>
void adamw_in(const Launch& launch, const Queue& queue) {
  const Gradient* gradients = launch.inputs[0].as<Gradient>();
  const auto* scalars = launch.inputs[1].as<StepScalars>();
  const UpdatedWeights weights(launch);
  auto* means = launch.outputs[1].as<Pack<typename First::Bits, N>>();
  auto* mean_squares = launch.outputs[2].as<Pack<typename Second::Bits, N>>();
  const auto op = launch.op.as<ops::AdamW>();
  const float unit = std::is_integral_v<Gradient> ? 1 / kGradientUnitsPerOne : 1;
  for_each(queue, launch.inputs[0].size() / N, [=] __device__(int64_t pack) {
    const StepScalars& s = *scalars;
    const int64_t at = pack * N;
    const Floats<N> gradient = load<N>(gradients + at);
    Floats<N> weight = load<N>(weights.master + at);
    auto first = means[pack];
    auto second = mean_squares[pack];
    const uint32_t key = rounding_bits(s.rounding_key, op.position.tensor_key);
    for (int i = 0; i < N; ++i) {
      const float g = gradient[i] * unit * s.clip_scale;
      const float old_mean = First::decode(first[i]);
      const float mean = fmaf(g - old_mean, s.one_minus_beta1, old_mean);
      const float mean_square = fmaf(g * s.one_minus_beta2, g, Second::decode(second[i]) * s.beta2);
      const float denominator = fmaf(sqrtf(mean_square), s.root_scale, s.eps);
      weight[i] =
          fmaf(-mean / denominator, s.step_size, weight[i] * (op.decays ? s.weight_keep : 1));
      const uint32_t random =
          rounding_bits(key, static_cast<uint32_t>(op.position.global_index(at + i)));
      first[i] = First::encode(mean, random & 0xffffU);
      second[i] = Second::encode(mean_square, random >> 16U);
    }
    weights.store_both(weight, at);
    means[pack] = first;
    mean_squares[pack] = second;
  });
}

template <class Gradient, int N>
void adamw_from(const Launch& launch, const Queue& queue) {
  switch (launch.outputs[1].type) {
    case DType::f32: return adamw_in<Gradient, N, Fp32, Fp32>(launch, queue);
    case DType::bf16: return adamw_in<Gradient, N, StochasticBf16, StochasticBf16>(launch, queue);
    case DType::e5m2: return adamw_in<Gradient, N, E5m2, Ue6m2>(launch, queue);
    default: fail_on_type(launch, launch.outputs[1].type);
  }
}

template <int N>
void outer_step(const Launch& launch, const Queue& queue) {
  const auto* scalars = launch.inputs[0].as<StepScalars>();
  const UpdatedWeights weights(launch);
  auto* outer = launch.outputs[1].as<float>();
  auto* momentum = launch.outputs[2].as<float>();
  for_each(queue, launch.outputs[0].size() / N, [=] __device__(int64_t pack) {
    const StepScalars& s = *scalars;
    const int64_t at = pack * N;
    const Floats<N> sum = load<N>(weights.master + at);
    Floats<N> outer_weights = load<N>(outer + at);
    Floats<N> velocity = load<N>(momentum + at);
    for (int i = 0; i < N; ++i) {
      const float g = fmaf(-sum[i], s.replica_weight, outer_weights[i]);
      velocity[i] = fmaf(velocity[i], s.outer_momentum, g);
      outer_weights[i] =
          fmaf(-fmaf(velocity[i], s.outer_momentum, g), s.outer_lr, outer_weights[i]);
    }
    weights.store_both(outer_weights, at);
    store(outer_weights, outer + at);
    store(velocity, momentum + at);
  });
}

}  // namespace

void to_fixed(const Launch& launch, const Queue& queue) {
  (allows_packs(launch, launch.inputs[0].size(), 4) ? add_fixed<4> : add_fixed<1>)(launch, queue);
}

void sum_squares(const Launch& launch, const Queue& queue) {
  (allows_packs(launch, launch.inputs[0].size(), 4) ? add_squares<4> : add_squares<1>)(launch,
                                                                                       queue);
}

void adamw(const Launch& launch, const Queue& queue) {
  const bool packs = allows_packs(launch, launch.inputs[0].size(), 4);
  const DType type = launch.inputs[0].type;
  if (!kGradientTypes.contains(type)) fail_on_type(launch, type);
  if (type == DType::i64)
    return (packs ? adamw_from<int64_t, 4> : adamw_from<int64_t, 1>)(launch, queue);
  (packs ? adamw_from<float, 4> : adamw_from<float, 1>)(launch, queue);
}

void outer_update(const Launch& launch, const Queue& queue) {
  (allows_packs(launch, launch.outputs[0].size(), 4) ? outer_step<4> : outer_step<1>)(launch,
                                                                                      queue);
}

}  // namespace grappe::cuda
