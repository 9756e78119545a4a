// Holds the memory of a machine's ranks from one generation to the next: their live states, their
// scratch memory and their buffers for snapshots. A new worker so finds all in place.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cluster/snapshots/snapshot_store.h"
#include "cluster/worker/messages.h"

namespace grappe {

class RankMemory {
 public:
  using Handovers = std::vector<std::pair<Handover, std::shared_ptr<const File>>>;

  explicit RankMemory(SnapshotStore& snapshot_store) : snapshot_store_(snapshot_store) {}

  // Gives up what the generation's workers on this machine cannot use. `own` may be null.
  void begin_generation(const RankAssignment& assignment, const MachineRanks* own);
  Handovers handovers_for(int rank, const RankAssignment& assignment);

  void add_state(int rank, const messages::StateShared& shared, File state);
  void add_scratch(int rank, File scratch);
  void add_buffer(int rank, File buffer);
  // The worker has ended, and was not at fault. If that was between two updates, its state becomes
  // a part of a just-in-time snapshot.
  void keep_state(int rank, int64_t generation);
  // For a worker that may still be writing.
  void abandon(int rank) { ranks_.erase(rank); }

 private:
  struct OfRank {
    std::shared_ptr<const File> state;
    messages::StateShared place;
    bool is_shared_by_last_worker = false;
    std::vector<SnapshotId> state_ids;  // under which it was kept
    std::shared_ptr<const File> scratch;
    std::vector<std::shared_ptr<const File>> buffers;
  };

  SnapshotStore& snapshot_store_;
  std::string plan_;  // that the memory is laid out for
  std::map<int, OfRank> ranks_;
};

}  // namespace grappe
