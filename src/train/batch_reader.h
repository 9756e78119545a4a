#pragma once

#include "resolve/resolved_run.h"
#include "train/optimizer_step.h"

namespace grappe {

// One rank's part of each step's batch, by the worker's shares as they are now.
class BatchReader {
 public:
  BatchReader(const ResolvedRun& run, Worker& worker);

  // With `swaps_data_ranks`, it takes micro-batches that another lane would.
  const Batch& read(int64_t step, bool swaps_data_ranks = false);
  const Batch& last() const { return batch_; }
  // Of a step whose part was read last. All ranks call it, where documents are isolated.
  Targets count_targets();
  // One micro-batch of the step, the same on all ranks. Each step draws its own.
  Batch sample(int64_t step) const;

 private:
  void append(int64_t step, int64_t micro_batch, Batch& batch) const;

  Worker& worker_;
  const Workload& work_;
  int64_t size_;
  const DataOrder& order_;
  Sampler sampler_;
  Batch batch_;
};

}  // namespace grappe
