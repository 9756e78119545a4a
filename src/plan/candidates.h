// Lists the parallel layouts that satisfy the model, the worker count and the user's constraints.
#pragma once

#include <functional>
#include <optional>

#include "config/run_config.h"
#include "plan/rank_plan.h"

namespace grappe {

// What the user has fixed. The rest is chosen.
struct LayoutConstraints {
  int workers = 1;
  ParallelSection parallel{};
  std::optional<int> micro_batch{};
  std::optional<Precision> precision{};
  bool exact = false;
};

using ConstraintCheck = std::function<bool(const LayoutConstraints&)>;

// Returns the layouts that satisfy the constraints, simplest first. If no amount of memory would
// make the constraints work, it rejects them and suggests the nearest that do. If `fits` is given,
// it suggests only constraints that `fits` accepts.
std::vector<Layout> candidate_layouts(const Workload& work, const LayoutConstraints& constraints,
                                      const DeviceTraits& device, const ConstraintCheck& fits = {});

// The number of workers in data-parallel ranks that get no sequence of a batch.
int idle_workers(const Layout& layout, int64_t batch);

}  // namespace grappe
