// Detects spikes in the loss or the gradient norm by comparing a step with the steps before it.
#pragma once

#include <cstddef>
#include <deque>

namespace grappe {

// The earlier steps are in the metrics, so a resumed run makes the same decisions.
class SpikeDetector {
 public:
  static constexpr size_t kSteps = 64;

  struct Step {
    double loss = 0;
    double grad_norm = 0;
    bool is_skipped = false;
  };

  // `spike` is health.spike: the factor over the largest recent loss that is a spike. 0 turns
  // detection off.
  explicit SpikeDetector(double spike) : spike_(spike) {}

  void add(const Step& step);
  bool is_spike(double loss, double grad_norm) const;
  int skips_in_a_row() const;

 private:
  double spike_;
  std::deque<Step> steps_;  // the newest first
};

}  // namespace grappe
