#pragma once

#include "plan/cost_model.h"

namespace grappe {

struct StepTime {
  double compute_s = 0;  // the busiest rank's kernels
  double bubble_s = 0;   // for which that one would wait even if transfers took no time
  double exposed_s = 0;  // what transfers add

  double step_s() const { return compute_s + bubble_s + exposed_s; }
};

// Plays the programs of one lane's pipeline ranks against each other on a clock. The other lanes
// and tensor ranks do the same at the same time, so collectives with them need not wait.
class StepSimulator {
 public:
  StepSimulator(const Layout& layout, const CostModel& costs) : layout_(layout), costs_(costs) {}

  // In the order of the pipeline.
  void add(const Program& program);
  StepTime play() const;

 private:
  // Kernels in a row, and then a collective or a wait.
  struct Move {
    double kernels_s = 0;
    std::optional<Group> group{};  // of a collective
    double transfer_s = 0;
    std::optional<size_t> awaited{};  // a move
  };
  struct Progress;

  double finish_time(bool transfers_are_free) const;
  bool advance(size_t rank, Progress& progress, bool transfers_are_free) const;
  bool complete(size_t rank, size_t stream, std::vector<Progress>& all,
                bool transfers_are_free) const;
  std::vector<std::pair<size_t, Group>> parties(size_t rank, Group group) const;

  const Layout& layout_;
  const CostModel& costs_;
  std::vector<std::vector<Move>> ranks_;
  double compute_s_ = 0;
};

}  // namespace grappe
