// Loads a training worker's state from the shards of a checkpoint or a snapshot.
#pragma once

#include <optional>

#include "runtime/shard_lookup.h"
#include "runtime/worker.h"

namespace grappe {

// What one rank reads of a region, and the group from which it gathers the rest.
struct RegionLoad {
  const StateRegion* state;
  WantedSlices wanted;
  std::optional<Group> gathered_over{};
};

// Each slice is read by one rank, as far as `can_gather` allows. So a rank opens few shards,
// however many ranks hold the same weights.
std::vector<RegionLoad> plan_load(const StateLayout& state, const Layout& layout, int rank,
                                  const SavedSets& sets,
                                  const std::function<bool(Group)>& can_gather);

// A collective. A rank that `has_state` already, in place, only helps the others to find theirs.
// Frozen weights come from `initial_weights`.
void load_shards(Worker& worker, const ShardSource& source, const TensorSource& initial_weights,
                 bool has_state);

}  // namespace grappe
