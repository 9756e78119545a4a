// The records that agents exchange: each writes its own Member to the store for the leader to read,
// and the leader writes one Directive that all read. The RankAssignment grows with the cluster, so
// it goes through the run directory instead.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/snapshot_id.h"
#include "observe/outage.h"
#include "runtime/exit_reason.h"

namespace grappe {

struct HeldSnapshot {
  SnapshotPartId name;
  int64_t bytes = 0;

  bool operator==(const HeldSnapshot&) const = default;
};

enum class Leaving { no, drained, signalled, broken, faulty, unfit };

// Why a machine has stopped offering a device, or offers it again.
struct DeviceEvent {
  enum class Kind { quarantined, evicted, back };
  Kind kind = Kind::back;
  std::string device{};
  std::string reason{};

  std::string describe(const std::string& host) const;
  bool operator==(const DeviceEvent&) const = default;
};

// What one machine's agent reports about itself.
struct Member {
  std::string id;  // unique to each agent process
  std::string host{};
  std::string address{};     // of its peer server, as IP:PORT
  int workers = 1;           // how many it offers
  int most_workers = 1;      // the most that `resize` may ask of it
  int64_t memory_bytes = 0;  // for all its workers together
  Leaving leaving = Leaving::no;
  bool has_served = false;  // it has seen a leader of this live run decide a generation

  int64_t halted_for = 0;  // the generation for which it has ended all earlier workers
  std::vector<HeldSnapshot> snapshots{};     // the snapshots that it held at that halt
  std::vector<DeviceEvent> device_events{};  // since the last decision

  int64_t generation = 0;   // the last in which it started its assigned workers, if any
  std::vector<int> pids{};  // empty once all its workers have ended
  ExitReason exit_reason{};
  bool measures_power = false;
  std::vector<std::string> evicted_devices{};  // devices that were too slow
  std::string page{};                          // the URL of its dashboard, if it serves one

  Problems problems{};
  std::string cut_from{};    // the leader that it could not reach when it last tried
  bool is_isolated = false;  // most machines could not reach it when it led

  bool lacks_storage() const {
    return problems.contains(Outage::directory) || problems.contains(Outage::data);
  }
  // Rank 0 runs on the leader's machine, so a leader must be able to run a worker.
  bool can_lead() const {
    return leaving == Leaving::no && workers > 0 && !lacks_storage() && !is_isolated;
  }
  bool operator==(const Member&) const = default;
};

struct Outcome {
  ExitCode code = ExitCode::done;
  std::string message;
};

// Every generation (a membership epoch) begins with `halt`. Then it loads and trains, saves the
// state that is in memory, waits for machines, or ends the run.
enum class RunPhase { halt, load, train, save, wait, end };

// A slow worker whose device is to be evicted.
struct Eviction {
  std::string member{};  // empty where there is none
  int worker = 0;        // its index on that machine
  std::string reason{};
};

// A worker count with which the run could not start.
struct FailedResize {
  int workers = 0;
  std::string reason{};
};

// The leader's instruction to all agents, with the state that the next leader takes over.
struct Directive {
  int64_t generation = 0;
  RunPhase phase = RunPhase::halt;
  int64_t term = 0;  // of the leader that began the generation

  // The run's lineage: which snapshots lead to its present state. All other snapshots are of steps
  // that were rolled back.
  int64_t last_loaded = 0;              // the last generation that loaded; 0 before the first
  std::vector<SnapshotId> ancestors{};  // snapshots that it could have started from
  std::string choices{};                // the settings that exact mode keeps fixed, as JSON
  bool trusts_only_verified = false;    // distrust snapshots that passed no audit
  int64_t saved_step = 0;               // of the checkpoint when the generation began
  int64_t start_step = 0;               // after which it trains, which decides the [[phase]]
  bool has_trained = false;

  // What the run's owner has requested.
  int workers = 0;  // 0: all that are offered
  bool stops = false;
  std::vector<std::string> drained{};  // member ids
  double budget_w = -1;                // 0: no budget; negative: the run file's budget

  int64_t readmissions = 0;  // each increment brings back all evicted devices

  int proven_workers = 0;  // the last value of `workers` with which the run made progress
  FailedResize failed_resize{};

  Eviction eviction{};               // in this generation
  std::vector<std::string> unfit{};  // members whose own storage or network has long been bad

  // What has happened since the run last trained.
  std::vector<std::string> causes{};
  bool has_failed = false;
  int64_t reached_step = 0;      // the last in the metrics, which a save may since have rolled back
  std::string blamed{};          // the member whose failure began this generation
  bool is_lone_failure = false;  // that failure was the only one, among several workers
  int64_t furthest_step = 0;     // the highest step ever committed
  int attempts = 0;              // generations that have failed since that step

  Outcome outcome{};  // how the run ended, or why it waits

  // Whether the snapshot belongs to the run's lineage, and is not suspected of corruption.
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

// Which machine runs which ranks in one generation, and the state that they start from. The
// leader's machine comes first.
struct RankAssignment {
  int64_t generation = 0;
  std::vector<MachineRanks> machines{};
  std::string plan{};  // empty where one worker on each machine only saves
  int64_t step = 0;    // training resumes after this step
  // The snapshot to load. If it has no parts, workers load the checkpoint or the initial weights.
  SnapshotId source{};
  std::vector<SnapshotHolders> holders{};  // of each part of the source
  bool is_first = false;                   // the first of this live run
  // A machine has since saved the newest complete state, or found that it is saved already.
  bool is_saved_in_emergency = false;
  Directive directive{};  // this generation's, in case the store loses it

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

  bool is_whole = false;  // replaces the whole view
  bool has_members = false;
  std::optional<Leader> leader{};
  std::optional<NewDirective> directive{};
  std::map<std::string, std::optional<Member>> members{};  // nullopt: the member is gone
  bool has_rejoined = false;  // this machine has rejoined after its lease ended

  void apply_to(StoreView& view) const;
};

std::string encode(const Member& member);
std::string encode(const Directive& directive);
std::string encode(const RankAssignment& assignment);
// These return nullopt if the text is not such a record, as when another release wrote it.
std::optional<Member> decode_member(std::string_view text);
std::optional<Directive> decode_directive(std::string_view text);
std::optional<RankAssignment> decode_assignment(std::string_view text);

}  // namespace grappe
