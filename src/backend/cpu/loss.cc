// The losses and their gradients on the CPU, over the whole vocabulary or over one rank's part.
#include <atomic>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/loss.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "backend/preference_pairs.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats first_lanes_or(Floats v, int64_t lanes, float filler) {
  return lanes == kLanes ? v : hn::IfThenElse(hn::FirstN(kFloats, lanes), v, splat(filler));
}

// Leaves exp(logit - max) in `exponentials` where that is not null; it may be `logits` itself.
// `scale` multiplies the logits.
template <class T>
RowStats row_stats(const T* logits, int64_t width, int64_t target, float* exponentials,
                   float scale = 1) {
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
      const Floats v =
          first_lanes_or(exponential((load(logits + i, n) - row_max) * splat(scale)), n, 0);
      if (exponentials != nullptr) store(v, exponentials + i, n);
      run = run + v;
    });
    sum += sum_of(run);
  }
  return {.max = scale * hn::GetLane(row_max),
          .sum = static_cast<float>(sum),
          .target_logit = scale * target_logit};
}

template <class T>
void softmax_stats(const Launch& launch, const ThreadTeam& team) {
  const Operand& logits = launch.inputs[0];
  const auto* targets = launch.inputs[1].as<const int32_t>();
  const auto& op = launch.op.as<ops::SoftmaxStats>();
  team.for_tiles(logits.rows, rows_per_tile(logits.columns),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t row = begin; row < end; ++row) {
                     RowStats& stats = launch.outputs[0].as<RowStats>()[row];
                     stats = {};
                     if (targets[row] == kNoTarget) continue;
                     stats = row_stats(logits.as<const T>() + row * logits.columns, logits.columns,
                                       targets[row] - op.first_id, nullptr, 1 / op.temperature);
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
  const auto& op = launch.op.as<ops::CrossEntropy>();
  const int64_t target = id - op.first_id;
  const bool whole_row = launch.inputs.size() == 3;
  // In fp32, `dlogits` can hold the exponentials meanwhile, which saves computing them twice.
  float* kept = whole_row && std::is_same_v<T, float> ? reinterpret_cast<float*>(dlogits) : nullptr;
  const RowStats stats = whole_row ? row_stats(logits, width, target, kept)
                                   : merge_row_stats(launch.inputs[3].as<RowStats>() + row,
                                                     launch.inputs[3].rows, launch.inputs[0].rows);
  if (dlogits != nullptr) {
    const float scale = op.weighs_tokens ? launch.inputs[2].as<const float>()[row]
                                         : launch.inputs[2].as<const StepScalars>()->loss_scale;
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

// Adds loss_of(row) of each row to the totals.
template <class Loss>
void sum_losses(const Launch& launch, const ThreadTeam& team, bool counts, const Loss& loss_of) {
  const Operand& logits = launch.inputs[0];
  StepTotals& totals = *launch.outputs[0].as<StepTotals>();
  team.for_tiles(logits.rows, rows_per_tile(logits.columns),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   int64_t units = 0;
                   for (int64_t row = begin; row < end; ++row) {
                     const float loss = loss_of(row);
                     if (std::abs(loss) < kMaxTokenLoss) {
                       units += std::llrint(loss * kLossUnitsPerOne);
                     } else {
                       ++std::atomic_ref(totals.invalid);
                     }
                   }
                   if (counts) std::atomic_ref(totals.loss) += units;
                 });
}

template <class T>
void cross_entropy(const Launch& launch, const ThreadTeam& team) {
  const bool has_gradient = launch.outputs.size() > 1;
  const int64_t width = launch.inputs[0].columns;
  sum_losses(launch, team, launch.op.as<ops::CrossEntropy>().counts_loss,
             [&](int64_t row) HWY_ATTR {
               return row_loss(launch, row,
                               has_gradient ? launch.outputs[1].as<T>() + row * width : nullptr);
             });
}

// Returns this rank's part of the row's loss, and writes its gradient.
template <class T>
float distill_row(const Launch& launch, int64_t row) {
  const auto& op = launch.op.as<ops::DistillationLoss>();
  const int64_t rows = launch.inputs[0].rows;
  const int64_t width = launch.inputs[0].columns;
  const T* student = launch.inputs[0].as<const T>() + row * width;
  const T* teacher = launch.inputs[1].as<const T>() + row * width;
  T* dlogits = launch.outputs[1].as<T>() + row * width;
  const int32_t id = launch.inputs[2].as<const int32_t>()[row];
  if (id == kNoTarget) {
    std::fill_n(dlogits, width, T{});
    return 0;
  }
  const auto stats_of = [&](int64_t softmax) {
    return merge_row_stats(launch.inputs[3].as<RowStats>() + softmax * rows + row,
                           launch.inputs[3].rows, ops::DistillationLoss::kSoftmaxes * rows);
  };
  const auto log_sum_of = [](const RowStats& stats) { return stats.max + std::log(stats.sum); };
  const RowStats plain = stats_of(0);
  const Floats plain_log_sum = splat(log_sum_of(plain));
  const Floats student_log_sum = splat(log_sum_of(stats_of(1)));
  const Floats teacher_log_sum = splat(log_sum_of(stats_of(2)));
  const float scale = launch.inputs[4].as<const StepScalars>()->loss_scale;
  const Floats hard_scale = splat(scale * (1 - op.weight));
  const Floats soft_scale = splat(scale * op.weight * op.temperature);
  const Floats inverse = splat(1 / op.temperature);
  const int64_t target = id - op.first_id;

  Floats divergence = splat(0);
  for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
    const Floats logit = load(student + i, n);
    const Floats log_q = hn::MulSub(logit, inverse, student_log_sum);
    const Floats log_p = hn::MulSub(load(teacher + i, n), inverse, teacher_log_sum);
    const Floats q = exponential(log_q);
    const Floats p = exponential(log_p);
    divergence = divergence + first_lanes_or(p * (log_p - log_q), n, 0);
    Floats hard = op.temperature == 1 ? q : exponential(logit - plain_log_sum);
    if (target >= i && target < i + kLanes) {
      std::array<float, kLanes> one_hot{};
      one_hot[target - i] = 1;
      hard = hard - load(one_hot.data());
    }
    store(hn::MulAdd(hard, hard_scale, (q - p) * soft_scale), dlogits + i, n);
  });
  const float cross_entropy = op.counts_cross_entropy ? log_sum_of(plain) - plain.target_logit : 0;
  return (1 - op.weight) * cross_entropy +
         op.weight * op.temperature * op.temperature * sum_of(divergence);
}

template <class T>
void distillation_loss(const Launch& launch, const ThreadTeam& team) {
  sum_losses(launch, team, true, [&](int64_t row) HWY_ATTR { return distill_row<T>(launch, row); });
}

GRAPPE_TYPED_KERNEL(distillation_loss, inputs[0])
GRAPPE_TYPED_KERNEL(softmax_stats, inputs[0])
GRAPPE_TYPED_KERNEL(cross_entropy, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(softmax_stats)
GRAPPE_EXPORT_KERNEL(cross_entropy)
GRAPPE_EXPORT_KERNEL(distillation_loss)

void preference_loss(const Launch& launch, const ThreadTeam& /*team*/) {
  const PreferenceOperands operands(launch);
  StepTotals& totals = *launch.outputs[0].as<StepTotals>();
  for (int64_t token = 0; token < operands.tokens; ++token) {
    const StepTotals pair = score_token(operands, token);
    totals.loss += pair.loss;
    totals.invalid += pair.invalid;
    totals.reward_margin += pair.reward_margin;
    totals.pairs_won += pair.pairs_won;
  }
}

}  // namespace grappe::cpu
#endif
