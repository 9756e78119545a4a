// Measures the CPU's peak FLOP/s with independent chains of multiply-adds.
#include "base/stopwatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/peak.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

// Returns the number of floating-point operations done.
template <class Words>
double multiply_and_add(int rounds, float seed, float* result) {
  constexpr int kChains = HWY_TARGET == HWY_AVX2 ? 12 : 24;  // more than latency times pipes
  const Floats factor = splat(seed);
  Floats sums[kChains];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 24
  for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i));
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Floats& sum : sums) Words::multiply_add(factor, factor, sum);
  }
  Floats total = splat(0);
#pragma GCC unroll 24
  for (const Floats& sum : sums) total = total + sum;
  *result = hn::GetLane(total);
  return 2.0 * rounds * kChains * kLanes * Words::kTerms;
}

double run_chains(int rounds, bool in_pairs, float* result) {
  if (in_pairs) return multiply_and_add<Bf16PairWords>(rounds, 0.5F, result);
  return multiply_and_add<Fp32Words>(rounds, 0.5F, result);
}

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

HWY_EXPORT(run_chains);

double peak_flops(const ThreadTeam& team, int rounds, Bf16Instructions bf16) {
  // AMX does 1,024 operations in a cycle, where these processors do 64 in fp32.
  constexpr double kAmxFactor = 16;
  const bool in_pairs = bf16 == Bf16Instructions::avx512;
  std::vector<float> results(team.size());
  std::vector<double> operations(team.size());
  double best = 0;
  for (int trial = 0; trial < 20; ++trial) {
    const Stopwatch stopwatch;
    team.for_each(team.size(), [&](int64_t item, int /*thread*/) {
      operations[item] = HWY_DYNAMIC_DISPATCH(run_chains)(rounds, in_pairs, &results[item]);
    });
    best = std::max(best, operations[0] * team.size() / stopwatch.seconds());
  }
  return bf16 == Bf16Instructions::amx ? kAmxFactor * best : best;
}

}  // namespace grappe::cpu
#endif
