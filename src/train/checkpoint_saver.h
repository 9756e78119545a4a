#pragma once

#include <future>

#include "train/assignment.h"
#include "train/training_run.h"
#include "train/worker.h"

namespace grappe {

// Writes checkpoints on a thread of its own. All workers make the same calls. A failure to write
// abandons the worker with a RunError.
class CheckpointSaver {
 public:
  CheckpointSaver(const TrainingRun& run, const Assignment& assignment, Worker& worker,
                  const WorkerEnvironment& environment);

  // Finishes the save before it first. Where memory allows and more steps follow, the thread
  // copies the state and then writes the copy; otherwise it writes the live state. It reads a GPU
  // while the next step's gradients are computed. Rank 0 gives its log.
  void start(int64_t step, bool more_steps_follow, RunLog* log);
  // Rank 0 alone: gives the checkpoint that was started last its held-out loss, once it is whole.
  void add_score(const CheckpointFolder::Score& score);
  // How long the last one took.
  double seconds() const { return seconds_; }

  // Returns when the state may change.
  void release_state();
  void finish();

 private:
  std::shared_ptr<MemoryCopy> memory_for_copy();
  void write(int64_t step, std::span<const TensorSetPart> parts, RunLog* log);

  const TrainingRun& run_;
  const Assignment& assignment_;
  Worker& worker_;
  Pulse& pulse_;
  std::function<void()> abandon_;
  HostGroup savers_;
  std::shared_ptr<MemoryCopy> pinned_copy_;
  std::atomic<double> seconds_ = 0;
  std::future<void> state_released_;
  std::future<void> saving_;  // last: its destructor waits for the thread
};

// Where checkpoint.every is no number of steps. `save_s` is how long the last save took.
double seconds_between_saves(const Interval& every, bool is_first, double save_s);

// Writes the assignment's step as a checkpoint, straight from its copies in memory.
void save_copies(const TrainingRun& run, const Assignment& assignment,
                 std::span<const std::shared_ptr<const Readable>> copies);

}  // namespace grappe
