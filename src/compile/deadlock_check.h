// Checks that the programs of all ranks cannot deadlock, and that their collectives match.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "compile/layout.h"
#include "ir/program.h"

namespace grappe {

// Simulates all ranks' programs without buffering: a collective or a transfer completes only when
// every member has it at the front of its stream. No simulated step can disable another, so if the
// simulation finishes, so does every real execution order.
class DeadlockCheck {
 public:
  explicit DeadlockCheck(Layout layout) : layout_(std::move(layout)) {}

  // Call this in rank order. It keeps only the collectives and waits.
  void add(const Program& program);
  // Throws, naming where each rank is stuck, or the two sides of a collective that disagree.
  void run();

 private:
  struct Step {
    int32_t index;    // in the program
    Op op;            // a collective or a wait
    StreamId stream;  // for a wait, the one that it waits on
    int64_t bytes;
  };
  struct Rank {
    std::deque<Step> unissued;
    std::array<std::deque<Step>, kStreamCount> in_flight;
    std::array<ProcessGroupInfo, kGroupCount> groups;
  };

  static bool issue_steps(Rank& rank);
  bool try_complete(const Rank& rank, const Step& step);
  std::string describe_stuck() const;

  Layout layout_;
  std::vector<Rank> ranks_;
};

}  // namespace grappe
