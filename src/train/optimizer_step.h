// The phases of one training step: computing the gradients, applying the update, and DiLoCo's outer
// step.
#pragma once

#include "config/run_config.h"
#include "runtime/worker.h"

namespace grappe {

// What a step's batch holds.
struct TargetCounts {
  // What the loss is a mean over: target tokens, or preference pairs.
  int64_t of_replica = 0;  // of this DiLoCo replica; without DiLoCo, of the whole batch
  int64_t of_batch = 0;
  // These three are for the speed and the MFU.
  int64_t tokens = 0;
  int64_t target_tokens = 0;
  int64_t earlier_keys = 0;  // the sum of each token's position in its document
};

struct GradientStats {
  bool is_finite = true;
  double loss_sum = 0;           // over the whole batch
  double norm = 0;               // with DiLoCo, the root mean square of the replicas' norms
  double own_norm = 0;           // this replica's
  double reward_margin_sum = 0;  // these two are for preference pairs
  int64_t pairs_won = 0;
  double balance_loss_sum = 0;
  ExpertLoads expert_loads{};
};

// A step is a transaction. The first two calls change no state, and all ranks get the same answer
// from them; only the update commits.

// `targets` is TargetCounts::of_replica, and `batch_size` counts the sequences of the whole step.
void start_gradients(Worker& worker, const Batch& batch, int64_t batch_size, int64_t targets);
GradientStats await_gradients(Worker& worker);
// Updates this rank's shard of the state; finish_update waits for the gather that overlaps it.
void start_update(Worker& worker, const Optimizer& optimizer, const GradientStats& gradients,
                  int64_t step, double lr);
void finish_update(Worker& worker);

// DiLoCo's outer step. Unlike an update, it waits for peers while it changes the state.
void take_outer_step(Worker& worker, const Optimizer& optimizer);

}  // namespace grappe
