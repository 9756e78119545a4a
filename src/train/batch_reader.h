// Reads one rank's part of each step's batch, according to the current micro-batch counts.
#pragma once

#include "resolve/resolved_run.h"
#include "train/optimizer_step.h"

namespace grappe {

class BatchReader {
 public:
  BatchReader(const ResolvedRun& run, Worker& worker);

  // With `swaps_data_ranks`, it reads micro-batches that belong to another data-parallel rank.
  const Batch& read(int64_t step, bool swaps_data_ranks = false);
  const Batch& last() const { return batch_; }
  // Counts the target tokens of the step that was read last. With document masking, it is a
  // collective.
  TargetCounts count_targets();
  // One micro-batch of the step, the same on all ranks. Each step draws its own.
  Batch sample(int64_t step) const;

 private:
  void append(int64_t step, int64_t micro_batch, Batch& batch) const;

  Worker& worker_;
  const Workload& work_;
  int64_t batch_size_;
  const DataOrder& order_;
  Sampler sampler_;
  Batch batch_;
};

}  // namespace grappe
