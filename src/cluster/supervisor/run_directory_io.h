#pragma once

#include "cluster/supervisor/planner.h"
#include "resolve/resolved_run.h"

namespace grappe {

// A leader's work on the run directory.
class RunDirectoryIo : public LeaderIo {
 public:
  RunDirectoryIo(const ResolvedRun& run, const Hardware& hardware, Planner& planner)
      : run_(run), hardware_(hardware), planner_(planner) {}

  Claim claim(int64_t generation) override;
  int64_t saved_step(int64_t trusted_step) override;
  bool owes_last_evaluation() override;
  void post(const RankAssignment& assignment) override;
  void log_failure(const std::string& reason) override;
  void log_device_event(const std::string& host, const DeviceEvent& event) override;
  Planned plan(int workers, int64_t bytes_per_worker, const std::string& choices,
               bool may_stray) override {
    return planner_.plan(workers, bytes_per_worker, choices, may_stray);
  }

  // The last generation that this machine claimed.
  const std::optional<Fence>& fence() const { return fence_; }
  // Never throws. Does nothing unless this machine has led.
  void log_last(std::string_view kind, const Json& details);

 private:
  template <class Work>
  auto fenced(const Work& work);
  void take_fence(int64_t generation);
  void announce(const RankAssignment& assignment);

  const ResolvedRun& run_;
  const Hardware& hardware_;
  Planner& planner_;
  std::optional<Fence> fence_;
  int64_t tried_generation_ = 0;
  bool may_have_writers_ = false;
  bool has_described_ = false;
  std::optional<RunLog> log_;
};

}  // namespace grappe
