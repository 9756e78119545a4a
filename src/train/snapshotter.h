// Keeps a worker's state in memory that outlives the worker, for fault tolerance: in periodic
// snapshots, and in a just-in-time snapshot when its generation ends.
#pragma once

#include <future>
#include <mutex>

#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// All changes of the state go through this class, so that no snapshot holds half a step.
//
// A peer can die after some ranks have applied a step and before others know its totals. So ranks
// vote between learning the totals and applying them. A rank that is cut off in the vote snapshots
// both the old state and the new, so that all survivors have a step in common.
class Snapshotter {
 public:
  Snapshotter(Worker& worker, const WorkerTask& task, AgentClient& agent);

  void on_loaded();
  // `vote` is a collective over all workers. `update` only queues work, and waits for no peer.
  void commit(const std::function<void()>& vote, const std::function<StepMetrics()>& update);
  // For an update that waits for peers: the state is inconsistent until it is done.
  void change(const std::function<StepMetrics()>& update);

  // All workers take a snapshot after the same step, once each of them is ready.
  bool is_ready_for_snapshot();
  // The newest verified snapshot is kept beside the last two. The copy from a GPU overlaps with the
  // next step's gradients, and that step's update waits for it.
  void take_snapshot(bool is_verified);

  // Takes the just-in-time snapshot if it can, and forbids further updates. Any thread may call it.
  // Returns false if it must be called again.
  bool interrupt(const std::function<void()>& on_progress);

 private:
  enum class StateStatus { inconsistent, consistent, in_vote, interrupted };

  void enter(StateStatus status);
  void await_snapshot();
  void apply(const std::function<StepMetrics()>& update);
  void record(const StepMetrics& metrics);
  void take_just_in_time_snapshot(const std::function<void()>& on_progress);

  Worker& worker_;
  const WorkerTask& task_;
  AgentClient& agent_;

  std::timed_mutex mutex_;  // guards the device's state and these three
  StateStatus status_ = StateStatus::inconsistent;
  int64_t step_;
  RecentSteps recent_{};

  std::array<std::unique_ptr<SnapshotBuffer>, 2> snapshots_;  // the newer first
  std::unique_ptr<SnapshotBuffer> verified_snapshot_;
  std::optional<SnapshotId> last_snapshot_;
  Stopwatch since_snapshot_;
  double snapshot_cost_s_ = 0;
  std::shared_future<void> copying_;
  std::future<double> replicating_;  // gives the seconds spent copying and replicating
};

}  // namespace grappe
