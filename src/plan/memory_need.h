#pragma once

#include <string>

#include "io/system.h"
#include "plan/rank_plan.h"

namespace grappe {

// Snapshots are spaced to take this much of the time.
constexpr double kSnapshotShare = 0.02;

struct MemoryKinds {
  int64_t weights = 0;
  int64_t optimizer = 0;  // with fp32 master weights
  int64_t gradients = 0;
  int64_t activations = 0;  // and all else that the arena holds beyond the gradients
  int64_t other = 0;
};

struct MemoryNeed {
  int64_t state_bytes = 0;    // of the largest worker: weights and the optimizer's state
  int64_t peak_bytes = 0;     // of the largest worker, with gradients, activations and overhead
  int64_t machine_bytes = 0;  // of all workers
  MemoryKinds kinds{};        // of that peak

  // For the fullest rank of a pipeline stage, whose step is `repeats` times as long as the plan's.
  void add_stage(const RankPlan& plan, const Layout& layout, const Backend& backend,
                 int64_t repeats);

  bool fits(const MemoryLimits& limits, const DeviceTraits& device) const;
  // Whether there is room for a copy of the state as well, from which to save in the background.
  bool fits_with_copy(const MemoryLimits& limits, const DeviceTraits& device) const;
  // And for snapshots: three of a worker's own share, and three of another machine's worker's.
  bool fits_with_snapshots(const MemoryLimits& limits, const DeviceTraits& device,
                           int replicas) const;
  // "needs ..., and has ...", of the limit that it breaks.
  std::string describe_shortfall(const MemoryLimits& limits, const DeviceTraits& device) const;
};

}  // namespace grappe
