#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/snapshot_id.h"
#include "observe/outage.h"
#include "runtime/exit_reason.h"

// What agents tell each other. Each writes its own Member to the store, and only the leader reads
// those. The leader writes one Directive, which all read. The Roster grows with the cluster, so it
// goes through the run directory.

namespace grappe {

struct HeldSnapshot {
  SnapshotPartId name;
  int64_t bytes = 0;

  bool operator==(const HeldSnapshot&) const = default;
};

enum class Leaving { no, drained, signalled, broken, sick, unfit };

// Why a machine offers a device no longer, or again.
struct DeviceEvent {
  enum class Kind { quarantined, evicted, back };
  Kind kind = Kind::back;
  std::string device{};
  std::string reason{};

  std::string describe(const std::string& host) const;
  bool operator==(const DeviceEvent&) const = default;
};

struct Member {
  std::string id;  // new for each process
  std::string host{};
  std::string address{};     // of its server, as IP:PORT
  int workers = 1;           // that it offers
  int most_workers = 1;      // that `resize` may ask of it
  int64_t memory_bytes = 0;  // for all of them
  Leaving leaving = Leaving::no;
  bool has_served = false;  // it has been through a decision of this live run

  int64_t halted_for = 0;  // the generation for which it has ended all earlier workers
  std::vector<HeldSnapshot> copies{};
  std::vector<DeviceEvent> device_events{};  // since the last decision

  int64_t generation = 0;   // the last in which it started what it was to start
  std::vector<int> pids{};  // empty once all have ended
  ExitReason exit_reason{};
  bool measures_power = false;
  std::vector<std::string> evicted_devices{};  // devices that were too slow
  std::string page{};                          // the URL that it serves, if any

  Problems problems{};
  std::string cut_from{};    // the leader that it could not reach when it last tried
  bool is_isolated = false;  // most machines could not reach it when it led

  bool lacks_storage() const {
    return problems.contains(Outage::directory) || problems.contains(Outage::data);
  }
  // Rank 0 is on the leader's machine.
  bool can_lead() const {
    return leaving == Leaving::no && workers > 0 && !lacks_storage() && !is_isolated;
  }
  bool operator==(const Member&) const = default;
};

struct Outcome {
  ExitCode code = ExitCode::done;
  std::string message;
};

// A generation halts first. Then it loads and trains; or saves what is in memory; or waits for
// machines; or ends the run.
enum class RunPhase { halt, load, train, save, wait, end };

// A slow worker whose device is to sit out.
struct Eviction {
  std::string member{};  // empty where there is none
  int worker = 0;        // among that machine's
  std::string reason{};
};

// A size at which the run could not start.
struct FailedResize {
  int workers = 0;
  std::string reason{};
};

struct Directive {
  int64_t generation = 0;
  RunPhase phase = RunPhase::halt;
  int64_t term = 0;  // of the leader that began the generation

  // The run's line of descent. Other copies are of steps that were rolled back.
  int64_t last_loaded = 0;              // the generation, or 0 before the first
  std::vector<SnapshotId> ancestors{};  // what that one could have started from
  std::string choices{};                // what exact mode keeps
  bool trusts_only_verified = false;    // of those copies
  int64_t saved_step = 0;               // when the generation began
  bool has_trained = false;

  // The owner's wishes.
  int workers = 0;  // 0: all that are offered
  bool stops = false;
  std::vector<std::string> drained{};  // members
  double budget_w = -1;                // 0: none; below that: as in the run file

  int64_t readmissions = 0;  // each brings back all devices that sit out

  int proven_workers = 0;  // the last wish under which it made progress
  FailedResize failed_resize{};

  Eviction eviction{};               // in this generation
  std::vector<std::string> unfit{};  // members whose own storage or network has long been bad

  // What has happened since the run last trained.
  std::vector<std::string> causes{};
  bool has_failed = false;
  std::string blamed{};          // the member whose failure began this generation
  bool is_lone_failure = false;  // that one
  int64_t furthest_step = 0;     // ever committed
  int attempts = 0;              // generations that have failed since that step

  Outcome outcome{};  // of the end

  // Whether the set is of the line of descent, and sound.
  bool trusts(const SnapshotId& set) const;
  double budget_or(double run_files_w) const { return budget_w < 0 ? run_files_w : budget_w; }
};

struct MachineRanks {
  std::string member;
  std::string host;
  std::string address;
  int first_rank = 0;
  int workers = 0;
};

struct SnapshotHolders {
  int64_t bytes = 0;
  std::vector<std::string> addresses{};
};

// Who does what in one generation. The leader's machine has the first seat.
struct RankAssignment {
  int64_t generation = 0;
  std::vector<MachineRanks> machines{};
  std::string plan{};                      // empty where the one seat only saves
  int64_t step = 0;                        // to start after
  SnapshotId source{};                     // without parts: the checkpoint, or the initial weights
  std::vector<SnapshotHolders> holders{};  // of each part of the source
  bool is_first = false;                   // of this live run
  bool has_emergency_checkpoint = false;   // a machine has since saved all that was whole
  Directive directive{};                   // that began it; the store may lose its own

  int workers() const {
    return machines.empty() ? 0 : machines.back().first_rank + machines.back().workers;
  }
  const MachineRanks* ranks_of(const std::string& member) const;
  const MachineRanks& machine_of(int rank) const;
};

// The store as one agent knows it.
struct StoreView {
  std::string leader{};  // empty while there is none
  int64_t term = 0;
  std::string leader_address{};
  std::optional<Directive> directive{};
  int64_t directive_revision = 0;
  bool has_members = false;  // only the leader's view has them
  std::map<std::string, Member> members{};
};

// Changes to a view, in the store's order.
struct StoreUpdate {
  struct Leader {
    std::string id;
    int64_t term = 0;
    std::string address{};
  };
  struct NewDirective {
    std::optional<Directive> value;
    int64_t revision = 0;
  };

  bool is_whole = false;  // replaces the view
  bool has_members = false;
  std::optional<Leader> leader{};
  std::optional<NewDirective> directive{};
  std::map<std::string, std::optional<Member>> members{};  // nothing: gone
  bool has_rejoined = false;                               // this machine, after its lease ended

  void apply_to(StoreView& view) const;
};

std::string encode(const Member& member);
std::string encode(const Directive& directive);
std::string encode(const RankAssignment& assignment);
// Nothing where the text is not one, as another release's may not be.
std::optional<Member> decode_member(std::string_view text);
std::optional<Directive> decode_directive(std::string_view text);
std::optional<RankAssignment> decode_assignment(std::string_view text);

}  // namespace grappe
