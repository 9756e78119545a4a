#pragma once

#include <deque>
#include <string>
#include <vector>

#include "compile/layout.h"
#include "ir/program.h"

namespace grappe {

// Plays all ranks' programs with nothing buffered: a collective or a transfer ends only when every
// member has it at the front of its stream. No step of this play can disable another, so if it
// runs to the end, every real order does.
class DeadlockCheck {
 public:
  explicit DeadlockCheck(Layout layout) : layout_(std::move(layout)) {}

  // In rank order. Only the communication is kept.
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
    std::deque<Step> ahead;
    std::array<std::deque<Step>, kStreamCount> started;
    std::array<Membership, kGroupCount> groups;
  };

  static bool start_steps(Rank& rank);
  bool complete(const Rank& rank, const Step& step);
  std::string describe_stuck() const;

  Layout layout_;
  std::vector<Rank> ranks_;
};

}  // namespace grappe
