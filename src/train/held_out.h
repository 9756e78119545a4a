// Evaluates a training run on its held-out data, and knows the best loss among its checkpoints.
#pragma once

#include <cmath>
#include <optional>

#include "data/packed_pairs.h"
#include "resolve/resolved_run.h"
#include "runtime/worker.h"

namespace grappe {

class HeldOutEvaluator {
 public:
  HeldOutEvaluator(const ResolvedRun& run, Worker& worker, const WorkerEnvironment& environment)
      : run_(run), worker_(worker), environment_(environment) {}

  bool is_due(int64_t step) const;
  // A collective. Only rank 0 passes a log. Returns nothing if a request to stop cut it short.
  std::optional<CheckpointStore::Score> evaluate(int64_t step, const MarginOf& reference,
                                                 RunLog* log);

  // These three are for rank 0. It reads from storage each time, since the save of the last best
  // step may have failed.
  void read_best_loss();
  bool is_best(const CheckpointStore::Score& score) const { return score.loss < best_loss_; }
  void set_best(const CheckpointStore::Score& score) { best_loss_ = score.loss; }

 private:
  EvaluationKey key() const;

  const ResolvedRun& run_;
  Worker& worker_;
  const WorkerEnvironment& environment_;
  double best_loss_ = INFINITY;
};

}  // namespace grappe
