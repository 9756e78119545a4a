// Describes what one generation of workers is to do: its plan, and the state that it starts from.
#pragma once

#include "checkpoint/run_spec.h"
#include "checkpoint/snapshot_id.h"
#include "plan/choose_layout.h"
#include "train/snapshot_buffer.h"

namespace grappe {

// What the last worker of this rank has left, if the layout is the same.
struct InheritedMemory {
  struct Buffer {
    File file;
    std::optional<SnapshotId> holds;  // a snapshot that is still needed
  };
  std::vector<Buffer> buffers{};
  std::optional<File> state{};    // of a SharedState
  bool has_state = false;         // it holds the state that this generation starts from
  std::optional<File> scratch{};  // of a ScratchMemory
};

struct WorkerTask {
  int64_t generation = 0;
  Plan plan{};
  RunSpec spec{};        // for its checkpoints
  RunSpec start_spec{};  // for one of `step`, which may be the last of the phase before
  int64_t step = 0;
  ShardSource state{};   // after that step; without shards for the initial weights
  RecentSteps recent{};  // that came with the state; only on rank 0
  int64_t saved_step = 0;
  double since_save_s = 0;
  bool is_first = false;          // the first generation of this live run
  bool shares_directory = false;  // with other machines
};

}  // namespace grappe
