#include "train/optimizer_step.h"

#include <cmath>

namespace grappe {

void start_gradients(Worker& worker, const Batch& batch, int64_t batch_size, int64_t targets) {
  const Layout& layout = worker.layout();
  // An element sums a part from each micro-batch and tensor rank, and two where it is tied.
  const int64_t parts = 2 * ceil_div(batch_size, layout.micro_batch) * layout.tensor;
  worker.set_batch(batch);
  worker.set_scalars(
      {.loss_scale = static_cast<float>(1 / static_cast<double>(std::max<int64_t>(targets, 1))),
       .fixed_limit = 0x1.fp62F / kGradientUnitsPerOne / static_cast<float>(parts)});
  worker.clear_totals();
  worker.executor(ProgramKind::train).run_to_commit();
}

Gradients await_gradients(Worker& worker) {
  StepTotals totals = worker.totals();
  const double own_norm = std::sqrt(totals.squared_norm());
  const Layout& layout = worker.layout();
  if (!layout.apart) {
    // A rank that has aborted its transfers may have sent anything. It does not come here.
    if (worker.is_asynchronous()) worker.anyone(false);
    return {totals.invalid == 0, totals.loss_sum(), own_norm, own_norm};
  }

  // The first rank of each replica speaks for it.
  if (worker.rank() != layout.rank({.replica = worker.position().replica})) totals = {};
  totals = worker.sum_over_everyone(totals);
  return {totals.invalid == 0, totals.loss_sum(),
          std::sqrt(totals.squared_norm() / layout.replicas), own_norm};
}

void start_update(Worker& worker, const OptimizerSection& optimizer, const Gradients& gradients,
                  int64_t step, double lr) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const auto correction = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(step));
  };
  const double clip =
      optimizer.clip_norm > 0 ? optimizer.clip_norm / (gradients.own_norm + 1e-6) : 1;
  worker.set_scalars({.clip_scale = narrow(std::min(clip, 1.0)),
                      .weight_keep = narrow(1 - lr * optimizer.weight_decay),
                      .step_size = narrow(lr / correction(optimizer.beta1)),
                      .beta2 = narrow(optimizer.beta2),
                      .one_minus_beta1 = narrow(1 - optimizer.beta1),
                      .one_minus_beta2 = narrow(1 - optimizer.beta2),
                      .root_scale = narrow(1 / std::sqrt(correction(optimizer.beta2))),
                      .eps = narrow(optimizer.eps)});
  worker.executor(ProgramKind::train).run_from_commit();
}

void finish_update(Worker& worker) { worker.executor(ProgramKind::train).run_closing_waits(); }

void take_outer_step(Worker& worker, const OptimizerSection& optimizer) {
  worker.set_scalars({.outer_lr = static_cast<float>(optimizer.outer_lr),
                      .outer_momentum = static_cast<float>(optimizer.outer_momentum),
                      .replica_share = 1 / static_cast<float>(worker.layout().replicas)});
  worker.executor(ProgramKind::meet).run_to_commit();
}

}  // namespace grappe
