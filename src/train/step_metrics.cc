// A figure that does not apply to the run, or to a step that was not finite, is NaN.
#include "train/step_metrics.h"

#include <algorithm>

#include "io/system.h"
#include "optim/learning_rate.h"

namespace grappe {

StepMetrics StepMeter::metrics_of(const FinishedStep& finished) const {
  const auto& [step, gradients, counts, loss, is_skipped, seconds, watts] = finished;
  const RunConfig& config = run_.config;
  const auto tokens = static_cast<double>(counts.tokens);
  const double flops = model_flops_.of(tokens, static_cast<double>(counts.target_tokens),
                                       static_cast<double>(counts.earlier_keys) + tokens / 2);
  const bool has_rewards = run_.work.dpo_beta && gradients.is_finite;
  const double pairs = has_rewards ? static_cast<double>(counts.of_batch) : NAN;
  const bool has_loads = gradients.is_finite && !std::isnan(gradients.expert_loads.max);
  const auto targets = static_cast<double>(std::max<int64_t>(1, counts.of_batch));
  return {.step = step,
          .loss = gradients.is_finite ? loss : NAN,
          .grad_norm = gradients.is_finite ? gradients.norm : NAN,
          .lr = learning_rate(config.optimizer, step, config.train.steps),
          .tokens = run_.tokens_after(step),
          .step_s = seconds,
          .tokens_per_s = tokens / seconds,
          .workers = workers_,
          .time = unix_seconds(),
          .watts = watts,
          .is_skipped = is_skipped,
          .mfu = peak_flops_ > 0 ? flops / seconds / workers_ / peak_flops_ : NAN,
          .epoch = static_cast<double>(run_.data.order.samples_after(step, config.train.batch)) /
                   static_cast<double>(run_.data.train.samples()),
          .reward_margin = gradients.reward_margin_sum / pairs,
          .reward_accuracy = static_cast<double>(gradients.pairs_won) / pairs,
          .balance_loss = has_loads ? gradients.balance_loss_sum / targets : NAN,
          .expert_load_max = has_loads ? gradients.expert_loads.max : NAN};
}

}  // namespace grappe
