// Reads one rank's part of each step's batch, according to the current micro-batch counts.
#pragma once

#include <optional>

#include "infer/reference_margins.h"
#include "resolve/resolved_run.h"
#include "runtime/worker.h"
#include "train/optimizer_step.h"

namespace grappe {

class BatchReader {
 public:
  BatchReader(const ResolvedRun& run, Worker& worker);

  // For preference pairs: finds the reference margins of all that the run trains and evaluates on.
  // It calls `load_reference` first if any must be computed. A collective, which returns false if
  // it was asked to stop.
  bool prepare_pairs(const std::function<void()>& load_reference,
                     const std::function<bool()>& stop_requested);
  MarginOf reference() const;

  // With `swaps_data_ranks`, it reads micro-batches that belong to another data-parallel rank.
  const Batch& read(int64_t step, bool swaps_data_ranks = false);
  const Batch& last() const { return batch_; }
  // The sequences of all ranks, in the step that was read last.
  int64_t sequences() const { return sequences_; }
  // For the step that was read last. With document masking, it is a collective.
  TargetCounts count_targets();

  // One micro-batch of the step, the same on all ranks. Each step draws its own.
  Batch sample(int64_t step) const;

 private:
  struct Step {
    int64_t sequences = 0;
    int64_t first_position = 0;          // in the sample order
    std::optional<PackedPairs> pairs{};  // those of this rank's DiLoCo replica
  };

  Step step_at(int64_t step) const;
  void fill(const Step& step, Range sequences, int64_t padded_count, Batch& batch) const;
  void append(const Step& step, int64_t micro_batch, Batch& batch) const;
  void request_training_pairs();

  const ResolvedRun& run_;
  Worker& worker_;
  int64_t batch_size_;
  Sampler sampler_;
  std::optional<ReferenceMargins> margins_;
  Batch batch_;
  int64_t sequences_ = 0;
};

}  // namespace grappe
