// Keeps a worker's state in memory that outlives the worker, for fault tolerance: in periodic
// snapshots, and in a just-in-time snapshot when its generation ends.
#pragma once

#include <future>
#include <mutex>

#include <deque>
#include "base/stopwatch.h"
#include "io/console.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/shared_state.h"
#include "train/worker_task.h"

namespace grappe {

// All changes of the state go through this class, so that no snapshot holds half a step.
//
// A peer can die after some ranks have applied a step and before others know its totals. So ranks
// vote between learning the totals and applying them. A rank that is cut off in the vote snapshots
// both the old state and the new, so that all survivors have a step in common.
class Snapshotter {
 public:
  // A periodic snapshot, from which a checkpoint can be written. Its buffer is not reused while
  // this exists.
  struct Taken {
    std::shared_ptr<const SnapshotBuffer> buffer;
    std::shared_future<void> filled;
  };

  // `shared_state` is where the worker's state lies, or null.
  Snapshotter(Worker& worker, const WorkerTask& task, AgentClient& agent,
              SharedState* shared_state = nullptr,
              std::vector<InheritedMemory::Buffer> inherited = {});

  void on_loaded();
  // `vote` is a collective over all workers. `update` only queues work, and waits for no peer.
  void commit(const std::function<void()>& vote, const std::function<StepMetrics()>& update);
  // For an update that waits for peers: the state is inconsistent until it is done.
  void change(const std::function<StepMetrics()>& update);

  // All workers take a snapshot after the same step, once each of them is ready.
  bool is_ready_for_snapshot();
  // Or else once each has returned from this.
  void await_replication();
  // The newest verified snapshot is kept beside the last two. The copy from a GPU overlaps with the
  // next step's gradients, and that step's update waits for it. A step has only one snapshot.
  Taken take_snapshot(bool is_verified);

  // Takes the just-in-time snapshot if it can, and forbids further updates. Any thread may call it.
  // Returns false if it must be called again.
  bool interrupt(const std::function<void()>& on_progress);

 private:
  enum class StateStatus { inconsistent, consistent, in_vote, interrupted };

  struct Buffer {
    std::shared_ptr<SnapshotBuffer> memory;
    std::optional<SnapshotId> holds{};
  };

  Buffer& add_buffer(std::optional<File> earlier = {});
  Buffer* free_buffer();
  double interval_s() const;
  void seal(int64_t step);
  void enter(StateStatus status);
  void await_snapshot();
  void apply(const std::function<StepMetrics()>& update);
  void record(const StepMetrics& metrics);
  void take_just_in_time_snapshot(const std::function<void()>& on_progress);

  Worker& worker_;
  const WorkerTask& task_;
  AgentClient& agent_;
  SharedState* shared_state_;

  std::timed_mutex mutex_;  // guards the device's state and these four
  StateStatus status_ = StateStatus::inconsistent;
  int64_t step_;
  RecentSteps recent_{};

  const SnapshotBuffer* current_ = nullptr;  // of the last snapshot

  std::deque<Buffer> buffers_;
  std::optional<SnapshotId> last_snapshot_;  // of this generation
  Stopwatch since_snapshot_;
  // At the start, an inherited snapshot may be this old already. Without one, the first is due.
  double snapshot_age_s_ = INFINITY;
  double snapshot_cost_s_ = 0;
  double stalled_s_ = 0;  // for how long the last snapshot has held up training
  std::shared_future<void> copying_;
  std::future<double> replicating_;  // gives the seconds spent copying and replicating
};

}  // namespace grappe
