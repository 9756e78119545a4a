#pragma once

#include <set>

#include "cluster/coordinator/assign_ranks.h"
#include "cluster/snapshots/peer_client.h"
#include "cluster/snapshots/snapshot_store.h"
#include "cluster/supervisor/run_directory_io.h"
#include "cluster/supervisor/storage_probe.h"

namespace grappe {

// For a machine that must leave with state that is not saved, while no leader can have it saved. It
// needs neither the store nor a worker. One machine at a time does it, and the others stay to serve
// their parts.
class EmergencyCheckpoint {
 public:
  struct Result {
    enum class Kind {
      saved,      // or there is nothing to save
      in_use,     // by a generation that has no need of this machine
      elsewhere,  // since the run directory cannot take it
      lost,
    };
    Kind kind = Kind::saved;
    std::string message{};
  };

  // While the run directory is sound.
  EmergencyCheckpoint(const ResolvedRun& run, RunDirectoryIo& leader_io,
                      SnapshotStore& snapshot_store, PeerClient& peers,
                      const StorageProbe& storage);

  // `addresses` are those of the machines that may hold parts.
  Result run(const Member& self, Directive lineage, int64_t saved_step,
             std::set<std::string> addresses);

 private:
  struct Survey {
    std::vector<Member> holders;
    bool is_complete = true;
    bool is_another_saving = false;
  };

  Survey survey(const std::set<std::string>& addresses, const std::string& own_address);
  Survey await_turn(const std::set<std::string>& addresses, const std::string& own_address);
  void write(const RunDirectory& directory, int64_t generation, const Directive& lineage,
             const SnapshotId& set, const Members& holders);
  Result write_elsewhere(const Directive& lineage, const SnapshotId& set, const Members& holders,
                         const std::string& refusal);

  const ResolvedRun& run_;
  RunDirectoryIo& leader_io_;
  SnapshotStore& snapshot_store_;
  PeerClient& peers_;
  const StorageProbe& storage_;
  bool is_cache_on_same_mount_;
};

}  // namespace grappe
