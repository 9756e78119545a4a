// Turns a model's graph into one rank's programs, by running the passes in order.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "compile/state_layout.h"
#include "ir/program.h"

namespace grappe {

// The planner compiles hundreds of layouts that never run, so it skips verification.
enum class Verify : uint8_t { after_each_pass, never };

// All programs from one Compiler share one StateLayout.
class Compiler {
 public:
  // `graph` is global and forward only, and uses every parameter.
  Compiler(Graph graph, const ParameterGroups& groups, const Layout& layout, int rank,
           Verify verify = Verify::after_each_pass);

  const StateLayout& state() const { return state_; }

  // One optimizer step, with gradient accumulation over the micro-batches.
  Program training(int micro_batches) const;
  // Computes one micro-batch's gradient and digests it into this rank's totals, to detect silent
  // data corruption. The digest is a checksum if data-parallel ranks agree bitwise, else the norm.
  Program audit() const;
  Program forward(int micro_batches) const { return forward(graph_, micro_batches); }
  // For another graph of the same model.
  Program forward(const Graph& graph, int micro_batches) const;
  // Under Shard::optimizer, this must run between a training step and any other use of the weights.
  Program gather() const;
  // DiLoCo's outer step.
  Program outer() const;

 private:
  template <class Ir>
  void check(const Ir& ir, std::string_view after_pass) const;
  Graph shard(Graph graph) const;
  Graph with_backward_pass(bool is_deterministic) const;
  Program lower(Graph graph, const TaskOrder& tasks) const;
  Program finish(Program program) const;

  Graph graph_;
  ParameterGroups groups_;
  Layout layout_;
  int rank_;
  Verify verify_;
  Coordinates at_;
  std::vector<int> stage_of_block_;
  StateLayout state_;
};

}  // namespace grappe
