#pragma once

#include <cstddef>
#include <deque>

namespace grappe {

// Judges a step by those before it. They are in the metrics, so a resume judges alike.
class SpikeDetector {
 public:
  static constexpr size_t kSteps = 64;

  struct Step {
    double loss = 0;
    double grad_norm = 0;
    bool is_skipped = false;
  };

  // As health.spike.
  explicit SpikeDetector(double spike) : spike_(spike) {}

  void add(const Step& step);
  bool is_spike(double loss, double grad_norm) const;
  int skips_in_a_row() const;

 private:
  double spike_;
  std::deque<Step> steps_;  // the newest first
};

}  // namespace grappe
