// The rate is a linear warmup followed by a decay, capped by a ramp after a run is extended.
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
  const double progress = static_cast<double>(step - 1 - optimizer.warmup_steps) /
                          static_cast<double>(steps - optimizer.warmup_steps);
  constexpr double kDecayFraction = 0.2;  // of the steps after the warmup, under wsd
  double multiplier = 1;
  switch (optimizer.schedule) {
    case Schedule::cosine: multiplier = (1 + std::cos(std::numbers::pi * progress)) / 2; break;
    case Schedule::linear: multiplier = 1 - progress; break;
    case Schedule::wsd: multiplier = std::min(1.0, (1 - progress) / kDecayFraction); break;
    case Schedule::constant: break;
  }
  return multiplier == 1 ? optimizer.lr
                         : optimizer.min_lr + (optimizer.lr - optimizer.min_lr) * multiplier;
}

// The cap on the rate after a run is extended. It grows geometrically while it is small, and then
// linearly as in a warmup.
double ramp_limit(const OptimizerSection& optimizer, int64_t step, int64_t steps) {
  constexpr double kGrowth = 1.4;
  constexpr double kMinStartFraction = 1e-4;  // of the peak; a schedule may end near 0
  const ExtensionRamp& ramp = optimizer.ramp;
  const auto steps_since = static_cast<double>(step - ramp.step);
  const double length = std::max(10.0, 0.03 * static_cast<double>(steps - ramp.step));
  return std::min(std::max(ramp.rate, kMinStartFraction * optimizer.lr) *
                      std::pow(kGrowth, std::min(steps_since, 100.0)),
                  ramp.rate + optimizer.lr * steps_since / length);
}

}  // namespace

double learning_rate(const OptimizerSection& optimizer, int64_t step, int64_t steps) {
  const int64_t origin = step > optimizer.origin ? optimizer.origin : 0;
  const double rate = scheduled_rate(optimizer, step - origin, steps - origin);
  if (optimizer.ramp.step == 0 || step <= optimizer.ramp.step) return rate;
  return std::min(rate, ramp_limit(optimizer, step, steps));
}

}  // namespace grappe
