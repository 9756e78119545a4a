#pragma once

#include "config/run_config.h"
#include "runtime/worker.h"

namespace grappe {

struct Targets {
  int64_t of_replica = 0;  // all, unless replicas train apart
  int64_t of_batch = 0;
};

struct Gradients {
  bool is_finite = true;
  double loss_sum = 0;  // over the whole batch
  double norm = 0;      // where replicas train apart, the root mean square of theirs
  double own_norm = 0;  // this replica's
};

// A step is a transaction. The first two calls change no state, and all ranks get the same answer
// from them; only the update commits.

// `targets` counts those of all ranks that share the step; `batch_size` is train.batch.
void start_gradients(Worker& worker, const Batch& batch, int64_t batch_size, int64_t targets);
Gradients await_gradients(Worker& worker);
// Changes this rank's share of the state; finish_update waits for the others' new weights.
void start_update(Worker& worker, const Optimizer& optimizer, const Gradients& gradients,
                  int64_t step, double lr);
void finish_update(Worker& worker);

// DiLoCo's. Unlike an update, it waits for peers while it changes the state.
void take_outer_step(Worker& worker, const Optimizer& optimizer);

}  // namespace grappe
