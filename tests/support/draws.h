// Draws random models and parallel layouts for tests, from a seed.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "plan/rank_plan.h"

namespace grappe::test {

struct DrawnRun {
  Workload work;
  Layout layout;
  bool is_bf16 = false;  // for the tests that can take either precision
};

// Draws a model of any family with odd sizes, on up to 8 workers that combine all kinds of
// parallelism.
DrawnRun draw_run(uint64_t seed);
// The first such run from `seed` on for which `is_wanted` holds.
DrawnRun draw_run_where(uint64_t seed, const std::function<bool(const DrawnRun&)>& is_wanted);

// The same with one of the ways of fine-tuning, which `seed` takes in turn: LoRA with added tokens,
// QLoRA, DPO, distillation, and LoRA with each of the last two. The moments are drawn too.
constexpr int kFineTuningMethods = 6;
DrawnRun draw_fine_tuning(uint64_t seed);

// The value of each option that changes a run's programs, by the option's name.
std::map<std::string, std::string> options_of(const DrawnRun& run);

// The runs with an index below this cover every pair of values of any two options.
constexpr int kPairwiseRuns = 28;
DrawnRun pairwise_run(int index);

}  // namespace grappe::test
