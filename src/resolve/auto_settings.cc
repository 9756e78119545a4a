// Each setting comes from the run file, or else from the newest checkpoint, or else from a rule.
#include "resolve/auto_settings.h"

#include <algorithm>
#include <cmath>

#include "base/range.h"
#include "base/text.h"
#include "io/system.h"
#include "optim/learning_rate.h"

namespace grappe {
namespace {

constexpr int64_t kTextLength = 1024;
constexpr int64_t kMaxBatch = 32;
constexpr int64_t kMinStepsPerEpoch = 16;
constexpr double kWarmupFraction = 0.03;

// 3e-4 at a width of 1024, and inversely proportional to the width below that. Wider models are
// usually trained at a higher rate than that rule gives, so they follow its square root.
double rate_for_width(int64_t hidden) {
  const double ratio = 1024 / static_cast<double>(hidden);
  return std::min(3e-3, 3e-4 * (ratio > 1 ? ratio : std::sqrt(ratio)));
}

// An adapter starts at zero and has few weights, so it takes ten times the rate.
double fine_tuning_rate(const RunConfig& config) {
  if (config.dpo) return config.lora ? 1e-5 : 1e-6;
  return config.lora ? 2e-4 : 2e-5;
}

int64_t decide_steps(const StoredRun& stored, const DataProgress& data, const RunConfig& config) {
  const TrainSection& train = config.train;
  const auto steps_for = [&](double samples_left) {
    // So that 0.3 epochs of 100 samples are 30, though the product is a little more.
    const double steps = std::ceil(samples_left / static_cast<double>(train.batch) - 1e-9);
    if (steps > 1e12) reject("that many train.epochs or train.tokens are over 1e12 steps");
    return std::max<int64_t>(1, data.first_step + std::max<int64_t>(0, std::llround(steps)));
  };
  if (train.tokens > 0) {
    return steps_for(static_cast<double>(train.tokens - data.tokens_before) /
                     static_cast<double>(std::max<int64_t>(1, data.tokens_per_sample)));
  }
  if (train.epochs == 0 && stored.exists() && !data.is_changed) return stored.spec->schedule.steps;
  return steps_for(epochs_of(config, data.has_only_answers) * static_cast<double>(data.samples) -
                   static_cast<double>(data.samples_before));
}

// The schedule that the checkpoint's steps were taken on.
OptimizerSection stored_schedule(const ScheduleSpec& stored) {
  return {.lr = stored.lr,
          .min_lr = stored.min_lr,
          .schedule = stored.schedule,
          .warmup_steps = stored.warmup_steps,
          .warmup_fraction = stored.warmup_fraction,
          .ramp = stored.ramp,
          .origin = stored.origin};
}

// A longer schedule has a higher rate at the same step, so the rate ramps up to it.
void keep_rate_steady(const StoredRun& stored, const OptimizerSection& before, RunConfig& config) {
  OptimizerSection& optimizer = config.optimizer;
  const int64_t step = stored.step;
  const int64_t steps = config.train.steps;
  if (steps <= step) return;
  std::optional<double> last_rate = stored.logged_lr;
  const int64_t steps_before = stored.spec->schedule.steps;
  if (!stored.spec->is_migrated && steps != steps_before)
    last_rate = learning_rate(before, step, steps_before);
  if (!last_rate) return;
  const double rate = *last_rate;
  const int64_t compared = optimizer.origin == step ? step + 1 : step;
  if (learning_rate(optimizer, compared, steps) > rate * (1 + 1e-9)) optimizer.ramp = {step, rate};
}

}  // namespace

void restore_data_settings(const StoredRun& stored, RunConfig& config) {
  const RunSpec spec = stored.spec.value_or(RunSpec());
  config.data.template_time = spec.template_time != 0 ? spec.template_time : start_of_today();
  config.data.holds_out_documents = spec.holds_out_documents;
  if (!config.common.contains("checkpoint.every"))
    config.checkpoint.every.steps = spec.checkpoint_every;
}

void restore_batch_shape(const StoredRun& stored, RunConfig& config) {
  if (!stored.exists() || (stored.spec->phase > 0 && !config.phases.empty())) return;
  if (config.open.seq_len) config.data.seq_len = stored.spec->data.seq_len;
  if (config.open.batch) config.train.batch = stored.spec->data.batch;
  config.open.seq_len = false;
  config.open.batch = false;
}

void decide_seq_len(bool has_text, int64_t longest_record, const ModelConfig& model,
                    RunConfig& config) {
  if (!config.open.seq_len) return;
  config.open.seq_len = false;
  // A record's last token is only a target. Kernels work in tiles of 16.
  int64_t for_records = round_up(std::max<int64_t>(longest_record - 1, 1), 16);
  if (!config.model.random_init) for_records = std::min(for_records, model.max_positions);
  const int64_t for_text = std::min(kTextLength, model.max_positions);
  if (longest_record == 0) {
    config.data.seq_len = for_text;
  } else {
    config.data.seq_len = std::max(has_text ? for_text : 0, for_records);
  }
}

void decide_batch(int64_t samples, RunConfig& config) {
  if (!config.open.batch) return;
  config.open.batch = false;
  config.train.batch = std::clamp<int64_t>(samples / kMinStepsPerEpoch, 1, kMaxBatch);
}

double epochs_of(const RunConfig& config, bool has_only_answers) {
  if (config.train.epochs > 0) return config.train.epochs;
  return !config.model.random_init && has_only_answers && !config.dpo ? 3 : 1;
}

void decide_schedule(const StoredRun& stored, const DataProgress& data, const ModelConfig& model,
                     RunConfig& config) {
  OptimizerSection& optimizer = config.optimizer;
  const OptimizerSection before =
      stored.exists() ? stored_schedule(stored.spec->schedule) : OptimizerSection();
  if (config.open.steps) {
    config.open.steps = false;
    config.train.steps = decide_steps(stored, data, config);
  }
  if (config.open.lr) {
    config.open.lr = false;
    if (stored.exists()) {
      optimizer.lr = before.lr;
    } else if (config.model.random_init) {
      optimizer.lr = rate_for_width(model.hidden);
    } else {
      optimizer.lr = fine_tuning_rate(config);
    }
    if (optimizer.min_lr > optimizer.lr) {
      reject(
          "optimizer.min_lr ({}) is above the {} that \"auto\" gives for optimizer.lr. Set that "
          "too",
          optimizer.min_lr, optimizer.lr);
    }
  }
  // New data on the tail of the old schedule would hardly be learnt.
  const bool restarts_schedule =
      data.has_new_data && config.train.steps != stored.spec->schedule.steps;
  optimizer.origin = restarts_schedule ? stored.step : before.origin;
  optimizer.ramp = before.ramp;
  if (config.open.warmup_steps) {
    config.open.warmup_steps = false;
    const double fraction = optimizer.warmup_fraction;
    const bool keeps_warmup = stored.exists() && !restarts_schedule &&
                              (fraction == 0 || fraction == before.warmup_fraction);
    const auto steps =
        static_cast<double>(std::max<int64_t>(0, config.train.steps - optimizer.origin));
    if (keeps_warmup) {
      optimizer.warmup_steps = before.warmup_steps;
    } else {
      optimizer.warmup_steps = std::llround((fraction > 0 ? fraction : kWarmupFraction) * steps);
    }
  }
  if (stored.exists()) keep_rate_steady(stored, before, config);
}

void store_decisions(const RunConfig& config, RunSpec& spec) {
  const OptimizerSection& optimizer = config.optimizer;
  spec.schedule = {.steps = config.train.steps,
                   .lr = optimizer.lr,
                   .min_lr = optimizer.min_lr,
                   .schedule = optimizer.schedule,
                   .warmup_steps = optimizer.warmup_steps,
                   .warmup_fraction = optimizer.warmup_fraction,
                   .ramp = optimizer.ramp,
                   .origin = optimizer.origin};
  spec.optimizer = optimizer.name;
  spec.checkpoint_every =
      config.common.contains("checkpoint.every") ? 0 : config.checkpoint.every.steps;
  spec.holds_out_documents = config.data.holds_out_documents;
  spec.template_time = config.data.template_time;
}

std::string describe_decisions(const UnresolvedSettings& were_open, const RunConfig& config) {
  std::vector<std::string> decided;
  const auto add = [&](bool was_open, std::string_view key, const std::string& value) {
    if (was_open) decided.push_back(fmt::format("{} = {}", key, value));
  };
  add(were_open.seq_len, "data.seq_len", std::to_string(config.data.seq_len));
  add(were_open.batch, "train.batch", std::to_string(config.train.batch));
  add(were_open.steps, "train.steps", std::to_string(config.train.steps));
  add(were_open.lr, "optimizer.lr", fmt::format("{:.3g}", config.optimizer.lr));
  add(were_open.warmup_steps, "optimizer.warmup_steps",
      std::to_string(config.optimizer.warmup_steps));
  return join(decided, ", ");
}

}  // namespace grappe
