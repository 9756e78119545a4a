// Helps tests train on synthetic batches, through the same workers and steps as a real run.
#pragma once

#include <functional>

#include "support/samples.h"
#include "train/optimizer_step.h"

namespace grappe::test {

struct Trajectory {
  std::vector<double> losses;
  std::vector<double> norms;
  std::vector<double> balance_losses;
  std::vector<double> max_loads;  // 0 for a dense model
  Tensors weights;                // at the end
  Tensors first_moment;           // at the end; after one step, a multiple of the gradient
};

// Returns sequences of step `step`. They have unequal numbers of targets, and some have none.
Batch uneven_batch(const Workload& work, int64_t step, Range sequences, int64_t padded_count);
int64_t target_count(const Workload& work, int64_t step);

void load_random_weights(Worker& worker, const Workload& work);
void start_step(Worker& worker, const Workload& work, int64_t step);
// Records the loss and the norm on rank 0.
void finish_step(Worker& worker, const Workload& work, int64_t step, Trajectory& trajectory);
// Adds the rank's part of the state. Fails the test where two ranks' copies differ in a bit.
void collect_state(Worker& worker, const Workload& work, Trajectory& trajectory);

// Runs `body` on a thread for each rank. Without `addresses`, one for each, the ranks share memory.
void on_each_rank(int workers, const Backend& backend,
                  const std::function<void(const WorkerEnvironment&)>& body,
                  std::span<const char* const> addresses = {});
// Checks an all-to-all whose blocks are one row each. Every rank must call it.
void expect_all_to_all(const WorkerEnvironment& environment, int workers, int64_t columns);

using RankBody = std::function<void(const WorkerEnvironment&)>;
using AfterStep = std::function<void(Worker&, const WorkerEnvironment&)>;
Trajectory train_steps(const Workload& work, const Layout& layout, const Backend& backend,
                       int steps, const AfterStep& after_step = {});
// `on_ranks` runs the body on each of the layout's ranks.
Trajectory train_steps(const Workload& work, const Layout& layout,
                       const std::function<void(const RankBody&)>& on_ranks, int steps,
                       const AfterStep& after_step = {});

// Expects losses within `tolerance`. Gradient norms, and each tensor's weights and moments, must be
// within ten times that.
void expect_alike(const Trajectory& actual, const Trajectory& expected, double tolerance = 1e-4);

// The smallest layout that has the same bits in exact mode.
Layout one_data_rank(const Layout& layout);
// Expects the bits of that layout, with another number of threads.
void expect_exact(const Workload& work, Layout layout, int steps);

void apply_update(Worker& worker, const Optimizer& optimizer, const GradientStats& gradients,
                  int64_t step, double lr);

}  // namespace grappe::test
