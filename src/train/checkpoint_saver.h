// Saves checkpoints asynchronously during training, and restores the logs when a run resumes.
#pragma once

#include <future>

#include "base/backoff.h"
#include "resolve/resolved_run.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/snapshotter.h"
#include "train/worker_task.h"

namespace grappe {

// Writes checkpoints on a thread of its own. All workers make the same calls. Where the storage
// fails for one, the save fails for all, and the agent is told.
class CheckpointSaver {
 public:
  CheckpointSaver(const ResolvedRun& run, const WorkerTask& task, Worker& worker,
                  const WorkerEnvironment& environment, AgentClient& agent);

  // Waits for the previous save first. The thread writes `snapshot`, which must be of this step.
  // Without one it takes its own, if memory allows and more steps follow, and otherwise writes the
  // live state. Only rank 0 passes a log.
  void start(int64_t step, std::optional<Snapshotter::Taken> snapshot, bool more_steps_follow,
             RunLog* log);
  // Rank 0 only: attaches the held-out loss to that step's checkpoint, once it is committed.
  void add_score(const CheckpointStore::Score& score);

  // The step of the newest committed checkpoint.
  int64_t saved_step() const { return saved_step_; }
  // How long that checkpoint took to write.
  double seconds() const { return seconds_; }
  // Whether the last save failed and its backoff has passed.
  bool is_retry_due() const;

  // Blocks until the thread has read the state, which may then be changed.
  void release_state();
  void finish();

 private:
  std::shared_ptr<SnapshotBuffer> snapshot_buffer();
  void write(int64_t step, std::span<const StatePart> parts, RunLog* log);
  void write_score();

  const ResolvedRun& run_;
  const WorkerTask& task_;
  Worker& worker_;
  AgentClient& agent_;
  Heartbeat& heartbeat_;
  std::function<void()> abandon_;
  HostGroup savers_;
  std::shared_ptr<SnapshotBuffer> pinned_buffer_;
  std::atomic<int64_t> saved_step_;
  std::atomic<double> seconds_ = 0;
  Backoff backoff_;                              // the thread's, while heartbeat_.is_saving
  std::optional<CheckpointStore::Score> score_;  // the thread's
  std::future<void> state_released_;
  std::future<void> saving_;  // last: its destructor waits for the thread
};

// Applies if checkpoint.every is not a number of steps. `save_s` is how long the last save took.
double seconds_between_saves(const Interval& every, bool is_first, double save_s);

// Commits a checkpoint whose shards are written, logs that, and prunes the older ones.
void commit_checkpoint(const RunConfig& config, const RunDirectory& directory, int64_t generation,
                       const Manifest& manifest, RunLog& log, const Stopwatch& since_start);

// A checkpoint that was saved outside its run directory carries this copy of the metrics, since the
// run directory's may lack lines.
Location rescued_metrics_file(const RunDirectory& directory, int64_t step);

// Opens the logs, and makes the metrics end at the task's step. Also returns their previous last
// line.
std::pair<RunLog, Json> resume_log(const ResolvedRun& run, const RunDirectory& directory,
                                   const WorkerTask& task);

}  // namespace grappe
