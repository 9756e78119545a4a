#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/stopwatch.h"
#include "io/console.h"
#include "observe/run_log.h"

namespace grappe {

// The line that shows step, loss, speed and time left. A thread keeps it moving in a long step.
class TrainingProgress {
 public:
  struct StepUnderWay {
    int64_t step = 0;  // 0 between steps
    double share_done = 0;
  };

  TrainingProgress(int64_t last_step, std::function<StepUnderWay()> look);

  void begin_step();
  void add(const StepMetrics& metrics);

 private:
  void watch(const std::stop_token& stop);
  void show_within(const StepUnderWay& now);

  int64_t last_step_;
  std::function<StepUnderWay()> look_;
  std::mutex mutex_;  // for all below
  StatusLine status_;
  Stopwatch in_step_;
  int64_t steps_seen_ = 0;
  double step_s_ = 0;    // a moving average
  std::string figures_;  // of the step before
  std::jthread watcher_;
};

}  // namespace grappe
