#pragma once

#include <span>

#include "base/interface.h"
#include "cluster/coordinator/membership.h"

// All that an agent's decisions act on. The decisions themselves touch no clock, file or socket, so
// a test can run thousands of them in a simulated world.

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

// This machine's workers, and the copies of state that outlive them.
class WorkerGroup : public Interface<WorkerGroup> {
 public:
  // Starts what the generation's roster gives this machine. Returns their process ids. If it
  // throws, none runs.
  virtual std::vector<int> start(int64_t generation) = 0;
  // The word of one worker ends all of a generation's, after their current step.
  virtual void pause(bool saves) = 0;
  // Ends them at once. Those that can, leave their state behind.
  virtual void interrupt() = 0;
  // Parks them if there is room for their state: at once, or as soon as no save is under way.
  virtual void interrupt_after_save(bool cuts_save_short) = 0;

  // Takes that worker's device out of the offer for a while, and pauses.
  virtual void evict(int worker, const std::string& reason) = 0;
  // Ends that while for all devices.
  virtual void readmit() = 0;
  // The last crash here was the only one in the run, so its device may be at fault.
  virtual void count_crash() = 0;

  virtual std::vector<HeldSnapshot> copies() = 0;
  // Of the copies from before that generation.
  virtual void keep_only(std::span<const SnapshotId> sets, int64_t generation) = 0;
};

// The run directory belongs to `generation`, which is no earlier than the one that asked.
struct Superseded {
  int64_t generation;
};

// What only a leader does. Calls on the run directory throw Superseded, or what the storage does.
class LeaderIo : public Interface<LeaderIo> {
 public:
  struct Claim {
    RankAssignment previous;
    int64_t last_step = 0;   // in the metrics
    double step_s = 0;       // of that one
    int64_t saved_step = 0;  // not checked for damage
  };
  struct Planned {
    std::string plan{};  // empty where no layout works
    std::string choices{};
    std::string objection{};
  };

  // From here on, no earlier generation can write to the run directory. After a failure it may
  // be called again.
  virtual Claim claim(int64_t generation) = 0;
  // Of the newest checkpoint, or 0. Those after `trusted_step` are checked for damage.
  virtual int64_t saved_step(int64_t trusted_step) = 0;
  // Whether there is held-out data, and no evaluation of the run's last step.
  virtual bool owes_last_evaluation() = 0;
  virtual void post(const RankAssignment& assignment) = 0;
  virtual void log_failure(const std::string& reason) = 0;
  virtual void log_device_event(const std::string& host, const DeviceEvent& event) = 0;

  // With `may_stray`, the run file's degrees may give way.
  virtual Planned plan(int workers, int64_t bytes_per_worker, const std::string& choices,
                       bool may_stray) = 0;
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
  bool is_alone = false;  // without a store
};

}  // namespace grappe
