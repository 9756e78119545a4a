#pragma once

#include <set>

#include "cluster/peers/peer_client.h"
#include "cluster/peers/vault.h"
#include "cluster/run_office.h"
#include "cluster/storage_watch.h"

namespace grappe {

// For a machine that must leave with state that is not saved, while no leader can have it saved. It
// needs neither the store nor a worker. One machine at a time does it, and the others stay to serve
// their parts.
class LastSave {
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
  LastSave(const TrainingRun& run, RunOffice& office, Vault& vault, PeerClient& peers,
           const StorageWatch& storage);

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
             const CopySet& set, const Members& holders);
  Result write_elsewhere(const Directive& lineage, const CopySet& set, const Members& holders,
                         const std::string& refusal);

  const TrainingRun& run_;
  RunOffice& office_;
  Vault& vault_;
  PeerClient& peers_;
  const StorageWatch& storage_;
  bool is_cache_on_same_mount_;
};

}  // namespace grappe
