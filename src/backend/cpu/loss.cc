// Cross-entropy and its gradient on the CPU, over the whole vocabulary or over one rank's part.
#include <atomic>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/loss.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats first_lanes_or(Floats v, int64_t lanes, float filler) {
  return lanes == kLanes ? v : hn::IfThenElse(hn::FirstN(kFloats, lanes), v, splat(filler));
}

// Leaves exp(logit - max) in `exponentials` where that is not null; it may be `logits` itself.
template <class T>
RowStats row_stats(const T* logits, int64_t width, int64_t target, float* exponentials) {
  const float target_logit = target >= 0 && target < width ? to_float(logits[target]) : 0;
  Floats row_max = splat(-INFINITY);
  for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
    row_max = hn::Max(row_max, first_lanes_or(load(logits + i, n), n, -INFINITY));
  });
  row_max = hn::MaxOfLanes(kFloats, row_max);
  double sum = 0;
  constexpr int64_t kRun = 4096;  // short enough for fp32 sums
  for (int64_t begin = 0; begin < width; begin += kRun) {
    Floats run = splat(0);
    for_lanes(begin, std::min(width, begin + kRun), [&](int64_t i, auto n) HWY_ATTR {
      const Floats v = first_lanes_or(exponential(load(logits + i, n) - row_max), n, 0);
      if (exponentials != nullptr) store(v, exponentials + i, n);
      run = run + v;
    });
    sum += sum_of(run);
  }
  return {
      .max = hn::GetLane(row_max), .sum = static_cast<float>(sum), .target_logit = target_logit};
}

template <class T>
void softmax_stats(const Launch& launch, const ThreadTeam& team) {
  const Operand& logits = launch.inputs[0];
  const auto* targets = launch.inputs[1].as<const int32_t>();
  team.for_tiles(
      logits.rows, rows_per_tile(logits.columns), [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t row = begin; row < end; ++row) {
          launch.outputs[0].as<RowStats>()[row] =
              row_stats(logits.as<const T>() + row * logits.columns, logits.columns,
                        targets[row] - launch.op.as<ops::SoftmaxStats>().first_id, nullptr);
        }
      });
}

// Returns the row's loss, and writes its gradient where `dlogits` is not null.
template <class T>
float row_loss(const Launch& launch, int64_t row, T* dlogits) {
  const int64_t width = launch.inputs[0].columns;
  const T* logits = launch.inputs[0].as<const T>() + row * width;
  const int32_t id = launch.inputs[1].as<const int32_t>()[row];
  if (id == kNoTarget) {
    if (dlogits != nullptr) std::fill_n(dlogits, width, T{});
    return 0;
  }
  const int64_t target = id - launch.op.as<ops::CrossEntropy>().first_id;
  const bool whole_row = launch.inputs.size() == 3;
  // In fp32, `dlogits` can hold the exponentials meanwhile, which saves computing them twice.
  float* kept = whole_row && std::is_same_v<T, float> ? reinterpret_cast<float*>(dlogits) : nullptr;
  const RowStats stats = whole_row ? row_stats(logits, width, target, kept)
                                   : merge_row_stats(launch.inputs[3].as<RowStats>() + row,
                                                     launch.inputs[3].rows, launch.inputs[0].rows);
  if (dlogits != nullptr) {
    const float scale = launch.inputs[2].as<const StepScalars>()->loss_scale;
    const Floats scale_over_sum = splat(scale / stats.sum);
    for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
      const Floats v =
          kept != nullptr ? load(kept + i, n) : exponential(load(logits + i, n) - splat(stats.max));
      store(v * scale_over_sum, dlogits + i, n);
    });
    if (target >= 0 && target < width) {
      const float probability = std::exp(stats.target_logit - stats.max) / stats.sum;
      store(splat((probability - 1) * scale), dlogits + target, 1);
    }
  }
  return std::log(stats.sum) + (stats.max - stats.target_logit);
}

template <class T>
void cross_entropy(const Launch& launch, const ThreadTeam& team) {
  const Operand& logits = launch.inputs[0];
  StepTotals& totals = *launch.outputs[0].as<StepTotals>();
  team.for_tiles(
      logits.rows, rows_per_tile(logits.columns), [&](int64_t begin, int64_t end) HWY_ATTR {
        int64_t units = 0;
        for (int64_t row = begin; row < end; ++row) {
          T* dlogits = launch.outputs.size() > 1 ? launch.outputs[1].as<T>() + row * logits.columns
                                                 : nullptr;
          const float loss = row_loss(launch, row, dlogits);
          if (loss < kMaxTokenLoss) {
            units += std::llrint(loss * kLossUnitsPerOne);
          } else {
            ++std::atomic_ref(totals.invalid);
          }
        }
        if (launch.op.as<ops::CrossEntropy>().counts_loss) std::atomic_ref(totals.loss) += units;
      });
}

GRAPPE_TYPED_KERNEL(softmax_stats, inputs[0])
GRAPPE_TYPED_KERNEL(cross_entropy, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(softmax_stats)
GRAPPE_EXPORT_KERNEL(cross_entropy)

}  // namespace grappe::cpu
#endif
