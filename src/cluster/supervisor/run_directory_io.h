// Implements the leader's I/O on the run directory: fencing it, checking checkpoints, and
// publishing the rank assignment.
#pragma once

#include "cluster/supervisor/planner.h"
#include "resolve/resolved_run.h"

namespace grappe {

class RunDirectoryIo : public LeaderIo {
 public:
  RunDirectoryIo(const ResolvedRun& run, const WorkerSetup& hardware, Planner& planner)
      : run_(run), hardware_(hardware), planner_(planner) {}

  Claim claim(int64_t generation) override;
  int64_t saved_step(int64_t trusted_step) override;
  bool needs_last_evaluation() override;
  void post(const RankAssignment& assignment) override;
  void log_failure(const std::string& reason) override;
  void log_device_event(const std::string& host, const DeviceEvent& event) override;
  Planned plan(int64_t step, int workers, int64_t bytes_per_worker, const std::string& choices,
               bool may_override_degrees) override {
    return planner_.plan(std::min(step + 1, run_.config.train.last_step()), workers,
                         bytes_per_worker, choices, may_override_degrees);
  }

  // The fence of the last generation that this machine claimed.
  const std::optional<WriteFence>& fence() const { return fence_; }
  // Adds an event to the log. Never throws, and does nothing unless this machine has led.
  void log_event(std::string_view kind, const Json& details);

 private:
  template <class Work>
  auto fenced(const Work& work);
  void take_fence(int64_t generation);
  void announce(const RankAssignment& assignment);

  const ResolvedRun& run_;
  const WorkerSetup& hardware_;
  Planner& planner_;
  std::optional<WriteFence> fence_;
  int64_t tried_generation_ = 0;
  bool may_have_writers_ = false;  // an earlier generation may still have the logs open
  bool has_described_ = false;
  std::optional<RunLog> log_;
};

}  // namespace grappe
