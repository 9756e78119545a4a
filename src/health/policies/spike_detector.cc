// Keeps a window of recent steps, and ignores the skipped ones when it sets the thresholds.
#include "health/policies/spike_detector.h"

#include <algorithm>

namespace grappe {
namespace {

constexpr int kMinAppliedSteps = 16;
constexpr double kGradNormSpikeFactor = 10;

}  // namespace

void SpikeDetector::add(const Step& step) {
  steps_.push_front(step);
  if (steps_.size() > kSteps) steps_.pop_back();
}

// Compares with the largest recent values and not the mean, so that noisy data raises its own
// threshold.
bool SpikeDetector::is_spike(double loss, double grad_norm) const {
  Step largest;
  int applied = 0;
  for (const Step& step : steps_) {
    if (step.is_skipped) continue;
    largest = {std::max(largest.loss, step.loss), std::max(largest.grad_norm, step.grad_norm)};
    ++applied;
  }
  const bool is_active = spike_ > 0 && applied >= kMinAppliedSteps;
  return is_active &&
         (loss > spike_ * largest.loss || grad_norm > kGradNormSpikeFactor * largest.grad_norm);
}

int SpikeDetector::skips_in_a_row() const {
  return static_cast<int>(std::ranges::find(steps_, false, &Step::is_skipped) - steps_.begin());
}

}  // namespace grappe
