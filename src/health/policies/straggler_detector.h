// Finds the worker that stays much slower than the others, and estimates what that costs the run.
#pragma once

#include <optional>
#include <span>

namespace grappe {

struct Straggler {
  int rank = 0;
  double slowness = 1;  // its time for the same work, divided by the others'
  double slowdown = 1;  // a step's time, divided by what it would be with healthy workers
};

class StragglerDetector {
 public:
  struct RankTiming {
    double cost_s = 0;  // of one micro-batch
    double flops = 0;   // of one micro-batch
    int micro_batches = 1;
  };

  // `even_count` is each rank's micro-batch count when they are distributed evenly.
  StragglerDetector(double wait_s, int even_count) : wait_s_(wait_s), even_count_(even_count) {}

  // `timings` are by rank, measured over an interval of `seconds`. Reports a straggler at most once
  // in each `wait_s`.
  std::optional<Straggler> observe(std::span<const RankTiming> timings, double step_s,
                                   double seconds);

 private:
  std::optional<Straggler> find(std::span<const RankTiming> timings, double step_s) const;

  double wait_s_;
  int even_count_;
  Straggler suspect_;  // its figures are means over suspect_s_
  double suspect_s_ = 0;
};

}  // namespace grappe
