// Writes a checkpoint from in-memory snapshots, for a machine that must leave with unsaved state
// while no leader can have it saved.
#pragma once

#include <set>

#include "cluster/coordinator/assign_ranks.h"
#include "cluster/snapshots/peer_client.h"
#include "cluster/snapshots/snapshot_store.h"
#include "cluster/supervisor/run_directory_io.h"
#include "cluster/supervisor/storage_probe.h"

namespace grappe {

// It needs neither the store nor a worker. One machine leads the save, and the others stay to
// write the parts that they hold.
class EmergencyCheckpoint {
 public:
  struct Result {
    enum class Kind {
      saved,      // or there is nothing to save
      in_use,     // the run goes on without this machine
      elsewhere,  // saved in another folder, since the run directory cannot be written
      lost,
    };
    Kind kind = Kind::saved;
    std::string message{};
  };

  // Must be called while the run directory is still accessible.
  EmergencyCheckpoint(const ResolvedRun& run, RunDirectoryIo& leader_io,
                      SnapshotStore& snapshot_store, PeerClient& peers,
                      const StorageProbe& storage);

  // `addresses` are those of the machines that may hold snapshot parts.
  Result run(const Member& self, Directive lineage, int64_t saved_step,
             std::set<std::string> addresses);

 private:
  // The snapshots that the machines hold. This machine comes first.
  struct Survey {
    std::vector<Member> holders;
    bool is_complete = true;  // every machine has answered
    std::string saver{};      // the address of another machine that is saving
  };

  Survey survey(const std::set<std::string>& addresses, const std::string& own_address);
  Survey await_turn(const std::set<std::string>& addresses, const std::string& own_address);
  void write(const RunDirectory& directory, int64_t generation, const Directive& lineage,
             const SnapshotId& set, const Members& holders, bool shares_out);
  Result write_elsewhere(const Directive& lineage, const SnapshotId& set, const Members& holders,
                         const std::string& refusal);

  const ResolvedRun& run_;
  RunDirectoryIo& leader_io_;
  SnapshotStore& snapshot_store_;
  PeerClient& peers_;
  const StorageProbe& storage_;
  bool is_cache_on_same_mount_;
};

// This machine's share of a save that another leads. Returns the shard's size.
int64_t write_ordered_shard(const ResolvedRun& run, const StorageProbe& storage,
                            const ShardOrder& order, const std::shared_ptr<const Readable>& part);

}  // namespace grappe
