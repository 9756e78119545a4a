// Estimates the time left from a moving average of the step time.
#include "observe/progress.h"

#include <algorithm>

#include "base/text.h"

namespace grappe {

namespace {

constexpr double kLongStepSeconds = 5;

}  // namespace

TrainingProgress::TrainingProgress(int64_t last_step, std::function<StepUnderWay()> current_step)
    : last_step_(last_step),
      current_step_(std::move(current_step)),
      watcher_([this](const std::stop_token& stop) { watch(stop); }) {}

void TrainingProgress::watch(const std::stop_token& stop) {
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex_);
  while (!stopped.wait_for(lock, stop, std::chrono::seconds(1),
                           [&] { return stop.stop_requested(); })) {
    const StepUnderWay now = current_step_();
    if (now.step > 0 && in_step_.seconds() >= kLongStepSeconds && status_.due()) show_mid_step(now);
  }
}

void TrainingProgress::show_mid_step(const StepUnderWay& now) {
  const bool can_estimate = steps_seen_ > 0 || now.fraction_done > 0.01;
  const double step_s =
      steps_seen_ > 0 ? step_s_ : in_step_.seconds() / std::max(now.fraction_done, 0.01);
  const double steps_left = static_cast<double>(last_step_ - now.step) + 1 - now.fraction_done;
  status_.show(fmt::format(
      "step {}/{} is {:.0f}% done{}{}", now.step, last_step_, 100 * now.fraction_done, loss_text_,
      can_estimate ? "  " + format_duration(steps_left * step_s) + " left" : ""));
}

void TrainingProgress::begin_step() {
  const std::scoped_lock lock(mutex_);
  in_step_ = {};
}

void TrainingProgress::add(const StepMetrics& metrics) {
  const std::scoped_lock lock(mutex_);
  // The first step is slow, since it touches memory for the first time, so the average restarts
  // after it.
  const int64_t window = std::clamp<int64_t>(steps_seen_, 1, 20);
  ++steps_seen_;
  step_s_ += (metrics.step_s - step_s_) / static_cast<double>(window);
  const bool is_last = metrics.step == last_step_;
  const bool is_throttled = steps_seen_ > 1 && !is_last && metrics.step_s < kLongStepSeconds;
  if (is_throttled && !status_.due()) return;
  loss_text_ = fmt::format("  loss {:.4f}", metrics.loss);

  const std::string line = fmt::format(
      "step {}/{}  loss {:.4f}  lr {:.2e}  {} tokens/s", metrics.step, last_step_, metrics.loss,
      metrics.lr, format_count(metrics.tokens_per_s * metrics.step_s / step_s_));
  if (is_last) return write_note(line);
  status_.show(
      fmt::format("{}  {} left", line,
                  format_duration(static_cast<double>(last_step_ - metrics.step) * step_s_)));
}

}  // namespace grappe
