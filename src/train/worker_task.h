// Describes what one generation of workers is to do: its plan, and the state that it starts from.
#pragma once

#include "checkpoint/run_spec.h"
#include "plan/choose_layout.h"
#include "train/snapshot_buffer.h"

namespace grappe {

struct WorkerTask {
  int64_t generation = 0;
  Plan plan{};
  RunSpec spec{};  // for its checkpoints
  int64_t step = 0;
  std::shared_ptr<const ShardedState> state{};  // after that step; null for the initial weights
  RecentSteps recent{};                         // that came with the state
  int64_t saved_step = 0;
  double since_save_s = 0;
  bool shares_directory = false;  // with other machines
};

}  // namespace grappe
