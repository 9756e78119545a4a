// On rank 0: writes each step to the logs and the console, and reports when the logs cannot be
// written.
#pragma once

#include <string>

#include "observe/progress.h"
#include "observe/run_log.h"
#include "runtime/heartbeat.h"
#include "train/agent_client.h"

namespace grappe {

class StepRecorder {
 public:
  StepRecorder(RunLog log, bool shares_directory, int64_t last_step, Heartbeat& heartbeat,
               AgentClient& agent);

  RunLog& log() { return log_; }
  void begin_step() { progress_.begin_step(); }
  void record(const StepMetrics& metrics);

  // Whether training must wait, or steps would be missing from the metrics after a failure.
  bool is_too_far_behind() const;
  // Returns whether all lines are written. If not, it says that training waits at that step.
  bool flush(int64_t step);

 private:
  void report(const std::string& problem, bool warns);

  RunLog log_;
  int64_t sync_steps_;
  Heartbeat& heartbeat_;
  AgentClient& agent_;
  TrainingProgress progress_;
  std::string problem_;  // as last reported to the agent
};

}  // namespace grappe
