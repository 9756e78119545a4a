// Runs the training program in two parts: up to its commit point, and from there to its end.
#include "train/optimizer_step.h"

#include <cmath>

namespace grappe {

void start_gradients(Worker& worker, const Batch& batch, int64_t batch_size, int64_t targets) {
  const Layout& layout = worker.layout();
  // A gradient element sums one term for each micro-batch, tensor rank and context rank, or two if
  // the weight is tied.
  const int64_t terms =
      2 * ceil_div(batch_size, layout.micro_batch) * layout.mesh.tensor * layout.mesh.context;
  worker.set_step_size(batch_size);
  worker.set_batch(batch);
  worker.set_scalars(
      {.loss_scale = static_cast<float>(1 / static_cast<double>(std::max<int64_t>(targets, 1))),
       .fixed_limit = 0x1.fp62F / kGradientUnitsPerOne / static_cast<float>(terms)});
  worker.clear_totals();
  worker.executor(ProgramKind::train).run_to_commit();
}

GradientStats await_gradients(Worker& worker) {
  StepTotals totals = worker.totals();
  const double own_norm = std::sqrt(totals.squared_norm());
  const Layout& layout = worker.layout();
  if (layout.mesh.diloco == 1) {
    // A rank that has aborted its transfers may have sent garbage. It never reaches this barrier.
    if (worker.is_asynchronous()) worker.anyone(false);
  } else {
    // Only the first rank of each DiLoCo replica contributes that replica's totals.
    if (worker.rank() != layout.rank({.diloco = worker.coordinates().diloco})) totals = {};
    totals = worker.sum_over_everyone(totals);
  }
  return {.is_finite = totals.invalid == 0,
          .loss_sum = totals.loss_sum(),
          .norm = std::sqrt(totals.squared_norm() / layout.mesh.diloco),
          .own_norm = own_norm,
          .reward_margin_sum = totals.reward_margin_sum(),
          .pairs_won = totals.pairs_won,
          .balance_loss_sum = static_cast<double>(totals.balance_loss) / kLossUnitsPerOne,
          .expert_loads = worker.expert_loads()};
}

void start_update(Worker& worker, const Optimizer& optimizer, const GradientStats& gradients,
                  int64_t step, double lr) {
  worker.set_scalars(
      optimizer.scalars({.step = step, .lr = lr, .gradient_norm = gradients.own_norm}));
  worker.executor(ProgramKind::train).run_from_commit();
}

void finish_update(Worker& worker) { worker.executor(ProgramKind::train).run_closing_waits(); }

void take_outer_step(Worker& worker, const Optimizer& optimizer) {
  worker.set_scalars(optimizer.outer()->scalars({.diloco_replicas = worker.layout().mesh.diloco}));
  worker.executor(ProgramKind::outer_step).run_to_commit();
}

}  // namespace grappe
