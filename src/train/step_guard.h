// Checks each step for loss spikes, non-finite values and silent data corruption before its update
// is applied.
#pragma once

#include "base/stopwatch.h"
#include "health/policies/spike_detector.h"
#include "train/agent_client.h"
#include "train/audit.h"
#include "train/batch_reader.h"
#include "train/optimizer_step.h"

namespace grappe {

// All workers make the same calls, and reach the same decisions. A call that finds a faulty device
// throws CorruptionError.
class StepGuard {
 public:
  struct StepDecision {
    GradientStats gradients;
    StepPolicy action = StepPolicy::apply;
    std::string problem{};  // this and `remedy` explain a step that stops the run
    std::string remedy{};
  };

  StepGuard(const ResolvedRun& run, Worker& worker, const WorkerEnvironment& environment,
            BatchReader& reader, HealthReporter& reporter);

  // Call it once the metrics end at `step`. Only rank 0 passes a log.
  void start(int64_t step, RunLog* log);
  // Recomputes a step that looks wrong, and leaves the final gradients on the device.
  StepDecision review(int64_t step, const GradientStats& gradients, TargetCounts targets);
  // The mean loss per target token of the step that was reviewed last.
  double loss_of(const GradientStats& gradients) const {
    return gradients.loss_sum / static_cast<double>(std::max<int64_t>(targets_.of_batch, 1));
  }

  // While steps are skipped, no periodic checkpoint is saved: the state may be the cause, and would
  // displace better checkpoints.
  bool is_skipping() const { return spike_detector_.skips_in_a_row() > 0; }
  // Depends on this rank's clock, so the ranks vote on it.
  bool wants_audit(int64_t step) const;
  // Returns whether the layout allows an audit.
  bool audit(int64_t step);

 private:
  std::string symptom_of(const GradientStats& gradients) const;
  bool looks_wrong(const GradientStats& gradients) const;
  GradientStats recompute(int64_t step, GradientStats first);
  StepDecision apply_policy(int64_t step, const GradientStats& gradients);
  void log_anomaly(int64_t step, const GradientStats& gradients, std::string_view cause,
                   StepPolicy action);
  void throw_on_corruption(int64_t step, const AuditResult& result);

  const HealthSection& policy_;
  int64_t batch_;
  TargetCounts targets_;
  Path metrics_file_;
  Worker& worker_;
  const WorkerEnvironment& environment_;
  BatchReader& reader_;
  HealthReporter& reporter_;
  RunLog* log_ = nullptr;
  Auditor auditor_;
  SpikeDetector spike_detector_;

  int64_t audit_every_ = 0;  // steps
  int64_t audited_step_ = 0;
  double audit_cost_s_ = 0;
  Stopwatch since_audit_;
};

}  // namespace grappe
