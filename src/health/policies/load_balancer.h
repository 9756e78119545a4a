#pragma once

#include <deque>
#include <span>
#include <vector>

namespace grappe {

// Deals a step's micro-batches to lanes by their speed. It reads no clock, so all ranks that are
// told the same decide the same.
class LoadBalancer {
 public:
  struct Lap {
    double seconds = 0;
    double step_s = 0;
    std::vector<double> costs;  // each lane's seconds for one micro-batch
  };

  // Lanes form groups of `in_lock_step`, each as slow as its slowest. Filling a lane's pipeline
  // takes as long as `filling` micro-batches. There must be one for each lane.
  LoadBalancer(int micro_batches, int lanes, int in_lock_step = 1, int filling = 0);

  const std::vector<int>& shares() const { return shares_; }
  // Returns whether the shares have changed.
  bool observe(Lap lap);

 private:
  static constexpr double kLeastDwellSeconds = 2;

  double time_of(std::span<const int> shares, std::span<const double> costs) const;
  std::vector<int> best_for(std::span<const double> costs) const;
  std::vector<double> median_costs() const;
  // As a share of the step, in the lap that favours them least.
  double least_gain(std::span<const int> shares) const;
  void move_to(std::vector<int> shares);

  int in_lock_step_;
  int filling_;
  std::vector<int> even_;
  std::vector<int> shares_;
  std::deque<Lap> laps_;  // since the last move, and just enough to cover dwell_s_
  double dwell_s_ = kLeastDwellSeconds;
  double since_move_s_;
};

}  // namespace grappe
