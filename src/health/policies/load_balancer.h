// Distributes a step's micro-batches over the data-parallel ranks by their measured speed.
#pragma once

#include <deque>
#include <span>
#include <vector>

namespace grappe {

// It reads no clock, so the same timings give the same decision.
class LoadBalancer {
 public:
  // The timings of one measurement interval, which lasted `seconds`.
  struct Window {
    double seconds = 0;
    double step_s = 0;
    std::vector<double> costs;  // each data-parallel rank's seconds for one micro-batch
  };

  // Ranks form groups of `lock_step_size`, each as slow as its slowest rank. Filling a rank's
  // pipeline takes as long as `pipeline_fill` micro-batches. There must be at least one micro-batch
  // for each rank.
  LoadBalancer(int micro_batches, int data_ranks, int lock_step_size = 1, int pipeline_fill = 0);

  // Each data-parallel rank's micro-batch count.
  const std::vector<int>& micro_batch_counts() const { return counts_; }
  // Returns whether the micro-batch counts have changed.
  bool observe(Window window);

 private:
  static constexpr double kMinDwellSeconds = 2;

  double step_time_of(std::span<const int> counts, std::span<const double> costs) const;
  std::vector<int> best_counts_for(std::span<const double> costs) const;
  std::vector<double> median_costs() const;
  // The time that `counts` would save, as a fraction of the step, in the interval that favours them
  // least.
  double least_gain(std::span<const int> counts) const;
  void move_to(std::vector<int> counts);

  int lock_step_size_;
  int pipeline_fill_;
  std::vector<int> even_counts_;
  std::vector<int> counts_;
  std::deque<Window> windows_;         // since the last move, and just enough to cover dwell_s_
  double dwell_s_ = kMinDwellSeconds;  // how long a gain must hold before work moves
  double since_move_s_;
};

}  // namespace grappe
