#pragma once

#include <optional>

#include <functional>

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

// The layouts that meet the wishes, the plainest first. Rejects wishes that no memory would make
// work, with the nearest that can. Where `fits` is given, those are only such as it accepts.
std::vector<Layout> candidate_layouts(const Workload& work, const LayoutConstraints& constraints,
                                      const DeviceTraits& device, const ConstraintCheck& fits = {});

// The workers of the data ranks that get no sequence of a batch.
int idle_workers(const Layout& layout, int64_t batch);

}  // namespace grappe
