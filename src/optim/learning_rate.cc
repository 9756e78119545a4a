#include "optim/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace grappe {
namespace {

double scheduled_rate(const OptimizerSection& optimizer, int64_t step, int64_t steps) {
  if (step <= optimizer.warmup_steps) {
    return optimizer.lr * static_cast<double>(step) / static_cast<double>(optimizer.warmup_steps);
  }
  const double done = static_cast<double>(step - 1 - optimizer.warmup_steps) /
                      static_cast<double>(steps - optimizer.warmup_steps);
  constexpr double kDecayShare = 0.2;  // of wsd
  double height = 1;
  switch (optimizer.schedule) {
    case Schedule::cosine: height = (1 + std::cos(std::numbers::pi * done)) / 2; break;
    case Schedule::linear: height = 1 - done; break;
    case Schedule::wsd: height = std::min(1.0, (1 - done) / kDecayShare); break;
    case Schedule::constant: break;
  }
  return height == 1 ? optimizer.lr : optimizer.min_lr + (optimizer.lr - optimizer.min_lr) * height;
}

// The most that the rate may be. It grows by a factor while it is small, and then as in a warm-up.
double ramp_limit(const OptimizerSection& optimizer, int64_t step, int64_t steps) {
  constexpr double kGrowth = 1.4;
  constexpr double kLeastShare = 1e-4;  // of the peak; a schedule ends at almost nothing
  const RateRamp& ramp = optimizer.ramp;
  const auto since = static_cast<double>(step - ramp.step);
  const double length = std::max(10.0, 0.03 * static_cast<double>(steps - ramp.step));
  return std::min(
      std::max(ramp.rate, kLeastShare * optimizer.lr) * std::pow(kGrowth, std::min(since, 100.0)),
      ramp.rate + optimizer.lr * since / length);
}

}  // namespace

double learning_rate(const OptimizerSection& optimizer, int64_t step, int64_t steps) {
  const int64_t origin = step > optimizer.origin ? optimizer.origin : 0;
  const double rate = scheduled_rate(optimizer, step - origin, steps - origin);
  if (optimizer.ramp.step == 0 || step <= optimizer.ramp.step) return rate;
  return std::min(rate, ramp_limit(optimizer, step, steps));
}

}  // namespace grappe
