// Adds up the memory that a layout needs, and checks it against the limits of the device and the
// host.
#pragma once

#include <string>

#include "io/system.h"
#include "plan/rank_plan.h"

namespace grappe {

// Snapshots are spaced so that they take this fraction of the run's time.
constexpr double kSnapshotTimeFraction = 0.02;

// A worker has this many buffers for them: the last, the one being taken, and a verified one.
constexpr int kSnapshotBuffers = 3;

struct MemoryKinds {
  int64_t weights = 0;
  int64_t optimizer = 0;  // with fp32 master weights
  int64_t gradients = 0;
  int64_t activations = 0;  // and all else that the arena holds beyond the gradients
  int64_t other = 0;
};

struct MemoryNeed {
  int64_t state_bytes = 0;        // of the largest worker: weights and the optimizer's state
  int64_t saved_bytes = 0;        // at most, of one worker's snapshot
  int64_t offloaded_bytes = 0;    // of one worker, in the host memory of a GPU's machine
  int64_t peak_bytes = 0;         // of the largest worker, with gradients, activations and overhead
  int64_t machine_bytes = 0;      // of all workers
  int64_t all_saved_bytes = 0;    // of a whole snapshot
  bool has_narrow_state = false;  // some of what is saved is not held in fp32
  MemoryKinds kinds{};            // of that peak

  // Adds the most loaded rank of a pipeline stage. Its real step is `repeats` times as long as the
  // one in `plan`.
  void add_stage(const RankPlan& plan, const Layout& layout, const Backend& backend,
                 int64_t repeats);

  bool fits(const MemoryLimits& limits, const DeviceTraits& device) const;
  // Whether there is also room for a snapshot of the state, from which to save in the background.
  bool fits_with_one_snapshot(const MemoryLimits& limits, const DeviceTraits& device) const;
  // Whether there is room for periodic snapshots on top of that: three of a worker's own shard, and
  // three for a worker on another machine.
  bool fits_with_snapshots(const MemoryLimits& limits, const DeviceTraits& device,
                           int replicas) const;
  // Describes the limit that is exceeded, as "needs ..., and has ...".
  std::string describe_shortfall(const MemoryLimits& limits, const DeviceTraits& device) const;
};

}  // namespace grappe
