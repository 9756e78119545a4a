#pragma once

#include <optional>
#include <span>

namespace grappe {

struct Straggler {
  int rank = 0;
  double slowness = 1;  // its time for some work, over the others'
  double slowdown = 1;  // a step's time, over what it would be with sound workers
};

// Finds the worker that stays much slower than the others, and says what that costs the run.
class StragglerDetector {
 public:
  struct Pace {
    double cost_s = 0;  // of one micro-batch
    double flops = 0;   // likewise
    int micro_batches = 1;
  };

  StragglerDetector(double wait_s, int even_share) : wait_s_(wait_s), even_share_(even_share) {}

  // `paces` are by rank, over a lap of that many seconds. Names one once in each `wait_s`.
  std::optional<Straggler> observe(std::span<const Pace> paces, double step_s, double seconds);

 private:
  std::optional<Straggler> find(std::span<const Pace> paces, double step_s) const;

  double wait_s_;
  int even_share_;
  Straggler suspect_;  // its figures are means over suspect_s_
  double suspect_s_ = 0;
};

}  // namespace grappe
