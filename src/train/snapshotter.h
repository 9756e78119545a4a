#pragma once

#include <future>
#include <mutex>

#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// Lets a worker's state outlive it: in snapshots, and parked when its generation ends. All changes
// of the state go through here, so that no copy is of half a step.
//
// A peer can die after some ranks have applied a step and before others know its totals. So ranks
// vote between learning the totals and applying them. One that is cut off in the vote parks both
// the old state and the new, and then all survivors have a step in common.
class Snapshotter {
 public:
  Snapshotter(Worker& worker, const WorkerTask& task, AgentClient& agent);

  void on_loaded();
  // `vote` is a collective over all workers. `update` only queues work, and waits for no peer.
  void commit(const std::function<void()>& vote, const std::function<StepMetrics()>& update);
  // For an update that waits for peers: no state is whole until it is done.
  void change(const std::function<StepMetrics()>& update);

  // All workers take a snapshot after the same step, once each of them is ready.
  bool is_ready_for_snapshot();
  // The newest verified one is kept beside the last two. It leaves a GPU while the next step's
  // gradients are computed, and that step's update waits for it.
  void take_snapshot(bool is_verified);

  // From any thread. Returns false if it must be called again.
  bool interrupt(const std::function<void()>& on_progress);

 private:
  enum class Condition { absent, whole, in_vote, interrupted };

  void enter(Condition condition);
  void await_snapshot();
  void apply(const std::function<StepMetrics()>& update);
  void record(const StepMetrics& metrics);
  void take_exit_snapshot(const std::function<void()>& on_progress);

  Worker& worker_;
  const WorkerTask& task_;
  AgentClient& agent_;

  std::timed_mutex mutex_;  // guards the device's state and these three
  Condition condition_ = Condition::absent;
  int64_t step_;
  RecentSteps recent_{};

  std::array<std::unique_ptr<SnapshotBuffer>, 2> snapshots_;  // the newer first
  std::unique_ptr<SnapshotBuffer> verified_snapshot_;
  std::optional<SnapshotId> last_snapshot_;
  Stopwatch since_snapshot_;
  double snapshot_cost_s_ = 0;
  std::shared_future<void> copying_;
  std::future<double> spreading_;  // gives the seconds of both
};

}  // namespace grappe
