// The CPU kernels that zero gradients, accumulate them in fixed point, and sum their squares for
// the gradient norm.
#include <atomic>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gradient_sums.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<double> kDoubles;
constexpr hn::ScalableTag<int64_t> kLongs;
constexpr auto kLongLanes = static_cast<int64_t>(hn::MaxLanes(kLongs));

void add_into(StepTotals& totals, const StepTotals& part) {
  if (part.invalid != 0) std::atomic_ref(totals.invalid) += part.invalid;
  for (int i = 0; i < kSquareDigits; ++i) {
    if (part.squares[i] != 0) std::atomic_ref(totals.squares[i]) += part.squares[i];
  }
}

// Compares magnitudes by their bit patterns, in which order a NaN is the largest.
float largest_magnitude(const float* values, int64_t begin, int64_t end) {
  auto largest_bits = hn::Zero(kWords);
  for_lanes(begin, end, [&](int64_t i, auto n) HWY_ATTR {
    largest_bits = hn::Max(largest_bits, hn::BitCast(kWords, hn::Abs(load(values + i, n))));
  });
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, largest_bits)));
}

void to_fixed_kernel(const Launch& launch, const ThreadTeam& team) {
  const auto* in = launch.inputs[0].as<const float>();
  const float limit = launch.inputs[1].as<const StepScalars>()->fixed_limit;
  auto* out = launch.outputs[0].as<int64_t>();
  const bool accumulate = launch.op.accumulates();
  team.for_tiles(launch.inputs[0].size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    const float largest = largest_magnitude(in, begin, end);
    if (!(largest <= limit)) {
      ++std::atomic_ref(launch.outputs[1].as<StepTotals>()->invalid);
      std::fill(out + begin, out + end, 0);
      return;
    }
    // Below 2^51 units, adding 1.5 * 2^52 rounds as llrint does and leaves the integer in the low
    // bits.
    const auto shifter = hn::Set(kDoubles, 0x1.8p52);
    const auto units = hn::Set(kDoubles, kGradientUnitsPerOne);
    const int64_t vector_end = largest * kGradientUnitsPerOne < 0x1p50F ? end : begin;
    int64_t i = begin;
    for (; i + kLongLanes <= vector_end; i += kLongLanes) {
      const auto v =
          hn::PromoteTo(kDoubles, hn::LoadU(hn::Rebind<float, decltype(kDoubles)>(), in + i));
      auto fixed =
          hn::BitCast(kLongs, hn::MulAdd(v, units, shifter)) - hn::BitCast(kLongs, shifter);
      if (accumulate) fixed = fixed + hn::LoadU(kLongs, out + i);
      hn::StoreU(fixed, kLongs, out + i);
    }
    for (; i < end; ++i)
      out[i] = (accumulate ? out[i] : 0) + std::llrint(in[i] * kGradientUnitsPerOne);
  });
}

StepTotals float_squares(const float* values, int64_t begin, int64_t end) {
  constexpr int64_t kRun = 1024;  // short enough for fp32 sums
  double sum = 0;
  for (; begin < end; begin += kRun) {
    Floats run = splat(0);
    for_lanes(begin, std::min(end, begin + kRun), [&](int64_t i, auto n) HWY_ATTR {
      const Floats v = load(values + i, n);
      run = run + v * v;
    });
    sum += sum_of(run);
  }
  StepTotals part;
  part.add_squares(sum);
  return part;
}

StepTotals fixed_squares(const int64_t* values, int64_t begin, int64_t end) {
  using Wide = __uint128_t;
  Wide sum = 0;
  uint64_t carries = 0;
  for (int64_t i = begin; i < end; ++i) {
    const auto square = static_cast<Wide>(__int128_t{values[i]} * values[i]);
    carries += __builtin_add_overflow(sum, square, &sum) ? 1 : 0;
  }
  StepTotals part;
  part.add_square_units(static_cast<uint64_t>(sum), 0);
  part.add_square_units(static_cast<uint64_t>(sum >> 64), 2);
  part.add_square_units(carries, 4);
  return part;
}

void sum_squares_kernel(const Launch& launch, const ThreadTeam& team) {
  const Operand& gradient = launch.inputs[0];
  if (!kGradientTypes.contains(gradient.type)) fail_on_type(launch, gradient.type);
  team.for_tiles(gradient.size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    add_into(*launch.outputs[0].as<StepTotals>(),
             gradient.type == DType::i64 ? fixed_squares(gradient.as<int64_t>(), begin, end)
                                         : float_squares(gradient.as<float>(), begin, end));
  });
}

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(to_fixed)
GRAPPE_EXPORT_KERNEL(sum_squares)

void zero(const Launch& launch, const ThreadTeam& team) {
  const Operand& x = launch.outputs[0];
  team.for_tiles(x.bytes(), 1 << 20,
                 [&](int64_t begin, int64_t end) { std::memset(x.data + begin, 0, end - begin); });
}

}  // namespace grappe::cpu
#endif
