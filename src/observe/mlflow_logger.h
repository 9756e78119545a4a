// Sends a run to MLflow from a thread of the leader's agent, which only reads the run's logs. So it
// never holds up a step.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/background_thread.h"
#include "base/error.h"
#include "observe/mlflow_mirror.h"

namespace grappe {

class MlflowLogger {
 public:
  // With an empty URL it does nothing. `describe` may read the run directory, and must own what it
  // uses.
  MlflowLogger(const std::string& url, std::function<TrackedRun()> describe);

  // Whether this machine leads a run that is training.
  void set_active(bool is_active);
  // Sends the rest, and waits for as long as that makes progress and is not interrupted.
  void finish(ExitCode outcome, const std::function<bool()>& is_interrupted);

 private:
  struct Mailbox;
  static void work(Mailbox& mailbox, const std::stop_token& stop);

  std::shared_ptr<Mailbox> mailbox_;
  std::optional<BackgroundThread> thread_;
};

}  // namespace grappe
