// Defines the few numbers that pass between the host and the kernels in each step. They live in
// device memory, so that a program's instructions never change.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "base/token.h"

namespace grappe {

struct StepScalars {
  float loss_scale = 0;   // 1 / the step's count of targets, or of preference pairs
  float fixed_limit = 0;  // the largest magnitude that to_fixed can add without overflow

  float lr = 0;
  float clip_scale = 1;
  float weight_keep = 1;  // 1 - lr * weight_decay
  float step_size = 0;    // lr / (1 - beta1^t)
  float beta2 = 0;
  float one_minus_beta1 = 0;
  float one_minus_beta2 = 0;
  float root_scale = 1;  // 1 / sqrt(1 - beta2^t)
  float eps = 0;
  uint32_t rounding_key = 0;  // of the seed and the step, for stochastic rounding

  float outer_lr = 0;
  float outer_momentum = 0;
  float replica_weight = 1;  // 1 / replicas
};

// The factor on a gradient of that norm, as in PyTorch's clip_grad_norm_. A limit of 0 means none.
constexpr float clip_scale(double limit, double norm) {
  return limit > 0 && limit < norm + 1e-6 ? static_cast<float>(limit / (norm + 1e-6)) : 1;
}

// Exact mode holds gradients in fixed point. The unit is 2^-44, far below any Adam eps, and the
// range is 2^19.
constexpr float kGradientUnitsPerOne = 0x1p44F;
constexpr float kLossUnitsPerOne = 0x1p24F;
constexpr float kMaxTokenLoss = 0x1p20F;
constexpr int kSquareDigits = 6;

// Integer sums, which come out the same in any order, locally and across ranks.
struct StepTotals {
  int64_t loss = 0;
  int64_t invalid = 0;  // above 0 where a value was not finite, or beyond the fixed-point range
  int64_t reward_margin = 0;  // of preference pairs, in the units of the loss
  int64_t pairs_won = 0;      // those whose margin is above 0
  int64_t balance_loss = 0;   // of routers, in the units of the loss and without its weight
  // The squared gradient norm in squared gradient units, base 2^32, carries not yet propagated.
  std::array<int64_t, kSquareDigits> squares{};

  constexpr double loss_sum() const { return static_cast<double>(loss) / kLossUnitsPerOne; }

  constexpr double reward_margin_sum() const {
    return static_cast<double>(reward_margin) / kLossUnitsPerOne;
  }

  constexpr void carry() {
    for (int i = 0; i + 1 < kSquareDigits; ++i) {
      squares[i + 1] += squares[i] >> 32;
      squares[i] &= 0xffffffff;
    }
  }

  constexpr double squared_norm() const {
    StepTotals whole = *this;
    whole.carry();
    double sum = 0;
    for (int i = kSquareDigits - 1; i >= 0; --i) {
      sum = sum * 0x1p32 + static_cast<double>(whole.squares[i]);
    }
    return sum / kGradientUnitsPerOne / kGradientUnitsPerOne;
  }

  constexpr void add_squares(double sum) {
    double rest = sum * kGradientUnitsPerOne * kGradientUnitsPerOne * 0x1p-160;
    if (!(rest < 0x1p32)) {
      ++invalid;
      return;
    }
    for (int i = kSquareDigits - 1; i >= 0; --i) {
      const auto digit = static_cast<int64_t>(rest);
      squares[i] += digit;
      rest = (rest - static_cast<double>(digit)) * 0x1p32;
    }
  }

  // Adds value * 2^(32 * digit).
  constexpr void add_square_units(uint64_t value, int digit) {
    squares[digit] += static_cast<int64_t>(value & 0xffffffffU);
    squares[digit + 1] += static_cast<int64_t>(value >> 32);
  }
};
constexpr int64_t kTotalsWords = sizeof(StepTotals) / sizeof(int64_t);

// What the softmax of one row needs from one part of the vocabulary.
struct RowStats {
  float max;
  float sum;           // of exp(logit - max)
  float target_logit;  // 0 where the target lies in another part
};
constexpr int64_t kRowStatsFloats = sizeof(RowStats) / sizeof(float);

// Merges the stats of a row's parts, which lie `stride` apart. It is a template only so that it can
// be constexpr, which lets GPU code call it.
template <class Stats>
constexpr Stats merge_row_stats(const Stats* parts, int64_t count, int64_t stride) {
  Stats whole{.max = parts[0].max, .sum = 0, .target_logit = 0};
  for (int64_t i = 1; i < count; ++i) whole.max = fmaxf(whole.max, parts[i * stride].max);
  for (int64_t i = 0; i < count; ++i) {
    whole.sum += parts[i * stride].sum * expf(parts[i * stride].max - whole.max);
    whole.target_logit += parts[i * stride].target_logit;
  }
  return whole;
}

}  // namespace grappe
