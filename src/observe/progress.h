// The progress line of training, which shows the step, loss, throughput and time left.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "io/console.h"
#include "observe/run_log.h"

namespace grappe {

// A background thread keeps the line updated during a long step.
class TrainingProgress {
 public:
  struct StepUnderWay {
    int64_t step = 0;  // 0 between steps
    double fraction_done = 0;
  };

  TrainingProgress(int64_t last_step, std::function<StepUnderWay()> current_step);

  void begin_step();
  void add(const StepMetrics& metrics);

 private:
  void watch(const std::stop_token& stop);
  void show_mid_step(const StepUnderWay& now);

  int64_t last_step_;
  std::function<StepUnderWay()> current_step_;
  std::mutex mutex_;  // guards the members below
  StatusLine status_;
  Stopwatch in_step_;
  int64_t steps_seen_ = 0;
  double step_s_ = 0;      // a moving average
  std::string loss_text_;  // from an earlier step
  std::jthread watcher_;
};

}  // namespace grappe
