// Measures the CPU's peak FLOP/s with independent chains of multiply-adds.
#include "base/stopwatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels.h"
#include "io/console.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns the number of floating-point operations done.
double multiply_and_add(int rounds, float seed, float* result) {
  constexpr int kChains = HWY_TARGET == HWY_AVX2 ? 12 : 24;  // more than latency times pipes
  const hn::ScalableTag<float> floats;
  const auto factor = hn::Set(floats, seed);
  hn::Vec<decltype(floats)> sums[kChains];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 24
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Set(floats, static_cast<float>(i));
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  auto total = hn::Zero(floats);
#pragma GCC unroll 24
  for (const auto& sum : sums) total = total + sum;
  *result = hn::GetLane(total);
  return 2.0 * rounds * kChains * static_cast<double>(hn::Lanes(floats));
}

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

HWY_EXPORT(multiply_and_add);

double peak_flops(const ThreadTeam& team, int rounds) {
  std::vector<float> results(team.size());
  std::vector<double> operations(team.size());
  double best = 0;
  for (int trial = 0; trial < 20; ++trial) {
    const Stopwatch stopwatch;
    team.for_each(team.size(), [&](int64_t item, int /*thread*/) {
      operations[item] = HWY_DYNAMIC_DISPATCH(multiply_and_add)(rounds, 0.5F, &results[item]);
    });
    best = std::max(best, operations[0] * team.size() / stopwatch.seconds());
  }
  return best;
}

}  // namespace grappe::cpu
#endif
