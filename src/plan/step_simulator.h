// Predicts the time of a training step by simulating the programs of one pipeline.
#pragma once

#include "plan/cost_model.h"

namespace grappe {

struct StepTime {
  double compute_s = 0;  // the kernel time of the busiest rank
  double bubble_s = 0;   // how long that rank would idle even if transfers took no time
  double exposed_s = 0;  // communication that does not overlap with compute
  double experts_s = 0;  // the part of compute_s that grows with the load of a rank's experts

  double step_s() const { return compute_s + bubble_s + exposed_s; }
};

// Simulates the pipeline ranks of one data-parallel rank. The other data-parallel and tensor ranks
// do the same work at the same time, so collectives with them never wait for a peer.
class StepSimulator {
 public:
  StepSimulator(const Layout& layout, const CostModel& costs) : layout_(layout), costs_(costs) {}

  // Call this in the order of the pipeline ranks.
  void add(const Program& program);
  StepTime simulate() const;

 private:
  // Consecutive kernels, followed by a collective, a copy or a wait.
  struct Span {
    double kernels_s = 0;
    std::optional<Group> group{};  // of a collective
    std::optional<StreamId> copy_stream{};
    double transfer_s = 0;
    std::optional<size_t> awaited{};  // the index of the span that a wait waits for
  };
  struct Progress;

  double finish_time(bool transfers_are_free) const;
  bool try_advance(size_t rank, Progress& progress, bool transfers_are_free) const;
  bool try_complete(size_t rank, size_t stream, std::vector<Progress>& all,
                    bool transfers_are_free) const;
  std::vector<std::pair<size_t, Group>> participants(size_t rank, Group group) const;

  const Layout& layout_;
  const CostModel& costs_;
  std::vector<std::vector<Span>> ranks_;
  double compute_s_ = 0;
  double experts_s_ = 0;
};

}  // namespace grappe
