#pragma once

#include <future>

#include "base/backoff.h"
#include "resolve/resolved_run.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// Writes checkpoints on a thread of its own. All workers make the same calls. Where the storage
// fails for one, the save fails for all, and the agent is told.
class CheckpointSaver {
 public:
  CheckpointSaver(const ResolvedRun& run, const WorkerTask& task, Worker& worker,
                  const WorkerEnvironment& environment, AgentClient& agent);

  // Finishes the save before it first. Where memory allows and more steps follow, the thread
  // copies the state and then writes the copy; otherwise it writes the live state. It reads a GPU
  // while the next step's gradients are computed. Rank 0 gives its log.
  void start(int64_t step, bool more_steps_follow, RunLog* log);
  // Rank 0 alone: gives that step's checkpoint its held-out loss, once it is whole.
  void add_score(const CheckpointStore::Score& score);

  // Of the newest whole checkpoint.
  int64_t saved_step() const { return saved_step_; }
  // How long that one took.
  double seconds() const { return seconds_; }
  // The last save has failed, and the pause after that is over.
  bool is_retry_due() const;

  // Returns when the state may change.
  void release_state();
  void finish();

 private:
  std::shared_ptr<SnapshotBuffer> memory_for_copy();
  void write(int64_t step, std::span<const TensorSetPart> parts, RunLog* log);
  bool all_succeed(const std::function<void()>& own_part);
  void write_score();

  const ResolvedRun& run_;
  const WorkerTask& task_;
  Worker& worker_;
  AgentClient& agent_;
  Heartbeat& heartbeat_;
  std::function<void()> abandon_;
  HostGroup savers_;
  std::shared_ptr<SnapshotBuffer> pinned_copy_;
  std::atomic<int64_t> saved_step_;
  std::atomic<double> seconds_ = 0;
  Backoff backoff_;                              // the thread's, while the pulse is_saving
  std::optional<CheckpointStore::Score> score_;  // the thread's
  std::future<void> state_released_;
  std::future<void> saving_;  // last: its destructor waits for the thread
};

// Where checkpoint.every is no number of steps. `save_s` is how long the last save took.
double seconds_between_saves(const Interval& every, bool is_first, double save_s);

// A checkpoint that was saved outside its run directory brings the lines that that may lack.
Path rescued_metrics_file(const RunDirectory& directory, int64_t step);

// Opens the logs, and makes the metrics end at the assignment's step. Also returns the line in
// which they ended before.
std::pair<RunLog, Json> resume_log(const RunConfig& config, const RunDirectory& directory,
                                   const WorkerTask& task);

// Writes the assignment's step as a checkpoint, straight from its copies in memory.
void save_snapshot(const RunConfig& config, const RunDirectory& directory, const WorkerTask& task,
                   std::span<const std::shared_ptr<const Readable>> copies);

}  // namespace grappe
