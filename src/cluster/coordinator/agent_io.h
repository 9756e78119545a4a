// The interfaces through which an agent acts on the store, its workers and the run directory. The
// coordinator itself touches no clock, file or socket, so a test can simulate thousands of agents.
#pragma once

#include <span>

#include "base/interface.h"
#include "cluster/coordinator/membership.h"

namespace grappe {

// Writes may be lost, late or repeated. What took effect comes back as StoreUpdate.
class StoreWriter : public Interface<StoreWriter> {
 public:
  // The newest report is sent until the store has it, and again after a lease has lapsed.
  virtual void report(const Member& self) = 0;
  // Takes effect only while there is no leader.
  virtual void campaign() = 0;
  virtual void resign(int64_t term) = 0;
  // Takes effect only during the term, and only over that revision of the directive.
  virtual void publish(const Directive& directive, int64_t term, int64_t over_revision) = 0;
};

// This machine's workers, and the snapshots that outlive them.
class WorkerGroup : public Interface<WorkerGroup> {
 public:
  // Starts the ranks that the generation assigns to this machine, and returns their process ids. If
  // it throws, no worker runs.
  virtual std::vector<int> start(int64_t generation) = 0;
  // Ends all workers of the generation after their current step. It is enough that one machine
  // asks.
  virtual void pause(bool saves) = 0;
  // Ends the workers at once. Those that can, leave a just-in-time snapshot.
  virtual void interrupt() = 0;
  // Interrupts the workers if there is room for their snapshots: at once if `cuts_save_short`,
  // otherwise as soon as no save is under way.
  virtual void interrupt_after_save(bool cuts_save_short) = 0;

  // Stops offering that worker's device for a while, and pauses the workers.
  virtual void evict(int worker, const std::string& reason) = 0;
  // Offers all evicted devices again.
  virtual void readmit() = 0;
  // The last crash here was the only one in the run, so its device may be at fault.
  virtual void count_crash() = 0;

  virtual std::vector<HeldSnapshot> snapshots() = 0;
  // Drops all snapshots from before that generation, except `sets`.
  virtual void keep_only(std::span<const SnapshotId> sets, int64_t generation) = 0;
};

// Thrown when the run directory belongs to `generation`, which is no earlier than the caller's.
struct Superseded {
  int64_t generation;
};

// The I/O that only a leader does. Calls on the run directory throw Superseded, or the storage's
// own errors.
class LeaderIo : public Interface<LeaderIo> {
 public:
  struct Claim {
    RankAssignment previous;
    int64_t last_step = 0;   // the last step in the metrics
    double step_s = 0;       // how long that step took
    int64_t saved_step = 0;  // of the newest checkpoint, not checked for damage
  };
  struct Planned {
    std::string plan{};       // empty where no layout works
    std::string choices{};    // see Directive::choices
    std::string objection{};  // why no layout works
    // These many neighbouring ranks form a tensor group, and a tensor and expert group.
    int tensor_ranks = 1;
    int expert_ranks = 1;
  };

  // Fences the run directory, so that no earlier generation can write to it. It may be called again
  // after a failure.
  virtual Claim claim(int64_t generation) = 0;
  // The step of the newest checkpoint, or 0. Checkpoints after `trusted_step` are checked for
  // damage, as far as that is quick or a worker has found some.
  virtual int64_t saved_step(int64_t trusted_step) = 0;
  // Whether there is held-out data, and no evaluation of the run's last step.
  virtual bool needs_last_evaluation() = 0;
  virtual void post(const RankAssignment& assignment) = 0;
  virtual void log_failure(const std::string& reason) = 0;
  virtual void log_device_event(const std::string& host, const DeviceEvent& event) = 0;

  // For a generation that starts after `step`. With `may_override_degrees`, the layout may override
  // the run file's parallel degrees.
  virtual Planned plan(int64_t step, int workers, int64_t bytes_per_worker,
                       const std::string& choices, bool may_override_degrees) = 0;
};

struct AgentIo {
  StoreWriter& store;
  WorkerGroup& worker_group;
  LeaderIo& leader_io;
};

struct CoordinatorSettings {
  int64_t steps = 0;
  int min_workers = 1;
  int max_workers = 0;  // 0: no limit
  int max_restarts = 5;
  double timeout_s = 10;
  bool is_alone = false;                // a run on one machine, without an external store
  std::vector<int64_t> phase_starts{};  // workers pause after each of these steps
};

}  // namespace grappe
