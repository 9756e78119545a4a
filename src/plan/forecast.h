// Forecasts the duration and goodput of a whole run, given how often its machines fail.
#pragma once

#include <array>

#include "plan/choose_layout.h"

namespace grappe {

struct Forecast {
  double failure_every_s = 0;
  double checkpoint_every_s = 0;  // the best interval
  double lost_per_failure_s = 0;
  double goodput = 1;
  double days = 0;
};

// The least and the most that a step will likely take on GPUs, around its predicted time.
std::array<double, 2> likely_range(const Plan& plan);

// `saved_bytes` is the size of a checkpoint.
Forecast forecast(const Plan& plan, const RunConfig& config, int64_t saved_bytes,
                  const Rates& rates, const Reliability& reliability);

}  // namespace grappe
