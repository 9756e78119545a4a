#pragma once

#include "compile/state_layout.h"
#include "ir/program.h"

namespace grappe {

// Runs the passes in order, for one rank. All of its programs share one placement of the state.
class Compiler {
 public:
  // `graph` is global and forward only, and uses every parameter.
  Compiler(const Graph& graph, const Layout& layout, int rank);

  const StateLayout& state() const { return state_; }

  Program training(int micro_batches) const;
  // One micro-batch's gradient, digested into this rank's totals: its bits where lanes agree in
  // them, and otherwise its norm.
  Program audit() const;
  Program forward(int micro_batches) const { return forward(graph_, micro_batches); }
  // For another graph of the same model.
  Program forward(const Graph& graph, int micro_batches) const;
  Program outer() const;

 private:
  Graph with_backward_pass() const;
  Program lower(Graph graph, const TaskOrder& tasks) const;
  Program finish(Program program) const;

  Graph graph_;
  Layout layout_;
  int rank_;
  Position at_;
  std::vector<int> stage_of_block_;
  StateLayout state_;
};

}  // namespace grappe
