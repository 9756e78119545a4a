// Writes one checkpoint from many processes, each of which has some of its shards.
#pragma once

#include <functional>
#include <span>

#include "checkpoint/checkpoint_store.h"
#include "comm/host_group.h"

namespace grappe {

struct CollectiveSave {
  int64_t step;
  const RunSpec& run;
  int shards;                // of all ranks
  std::span<const int> own;  // the numbers of this rank's
  std::function<std::vector<StatePart>(int number)> parts_of;
  std::function<void(const Manifest&)> commit;  // called on rank 0
  std::function<void(const std::exception&)> on_storage_error;
};

// A collective. Returns whether the checkpoint is committed. Where the storage fails for one rank,
// all free the space that they have taken.
bool save_together(HostGroup& group, const CheckpointStore& store, const CollectiveSave& save);

}  // namespace grappe
