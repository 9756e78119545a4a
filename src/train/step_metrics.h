// Turns what a step has measured into its line of metrics.
#pragma once

#include "plan/cost_model.h"
#include "resolve/resolved_run.h"
#include "train/optimizer_step.h"

namespace grappe {

struct FinishedStep {
  int64_t step = 0;
  GradientStats gradients{};
  TargetCounts counts{};
  double loss = 0;
  bool is_skipped = false;
  double seconds = 0;
  double watts = NAN;
};

class StepMeter {
 public:
  // `peak_flops` is that of one worker, or 0 if it is unknown.
  StepMeter(const ResolvedRun& run, int workers, double peak_flops)
      : run_(run), model_flops_(run.work), workers_(workers), peak_flops_(peak_flops) {}

  StepMetrics metrics_of(const FinishedStep& finished) const;

 private:
  const ResolvedRun& run_;
  ModelFlops model_flops_;
  int workers_;
  double peak_flops_;
};

}  // namespace grappe
