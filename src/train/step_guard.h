#pragma once

#include "base/stopwatch.h"
#include "health/policies/spike_detector.h"
#include "train/agent_client.h"
#include "train/audit.h"
#include "train/batch_reader.h"
#include "train/optimizer_step.h"

namespace grappe {

// Keeps wrong numbers out of the state. All workers make the same calls, and decide alike. Those
// that find a device at fault throw CorruptionError.
class StepGuard {
 public:
  struct StepDecision {
    Gradients gradients;
    StepPolicy action = StepPolicy::apply;
    std::string objection{};  // these two for a step that stops the run
    std::string remedy{};
  };

  StepGuard(const ResolvedRun& run, Worker& worker, const WorkerEnvironment& environment,
            BatchReader& reader, HealthReporter& reporter);

  // Once the metrics end at `step`. Rank 0 gives its log.
  void start(int64_t step, RunLog* log);
  // Computes a step that looks wrong again, and leaves the gradients that count on the device.
  StepDecision review(int64_t step, const Gradients& gradients, Targets targets);
  // For each target of the step that was reviewed last.
  double loss_of(const Gradients& gradients) const {
    return gradients.loss_sum / static_cast<double>(std::max<int64_t>(targets_.of_batch, 1));
  }

  // The state may be what makes them fail, and would push out better checkpoints.
  bool is_skipping() const { return watch_.skips_in_a_row() > 0; }
  // By this rank's clock.
  bool wants_audit(int64_t step) const;
  // Returns whether the layout allows one.
  bool audit(int64_t step);

 private:
  std::string symptom_of(const Gradients& gradients) const;
  bool looks_wrong(const Gradients& gradients) const;
  Gradients confirm(int64_t step, Gradients first);
  StepDecision rule(int64_t step, const Gradients& gradients);
  void log_anomaly(int64_t step, const Gradients& gradients, std::string_view cause,
                   StepPolicy action);
  void enforce(int64_t step, const AuditResult& verdict);

  const HealthSection& policy_;
  int64_t batch_;
  Targets targets_;
  Path metrics_file_;
  Worker& worker_;
  const WorkerEnvironment& environment_;
  BatchReader& reader_;
  HealthReporter& reporter_;
  RunLog* log_ = nullptr;
  Auditor auditor_;
  SpikeDetector watch_;

  int64_t audit_every_ = 0;  // steps
  int64_t audited_step_ = 0;
  double audit_cost_s_ = 0;
  Stopwatch since_audit_;
};

}  // namespace grappe
