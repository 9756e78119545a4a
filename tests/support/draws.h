#pragma once

#include <map>
#include <string>

#include "plan/rank_plan.h"

namespace grappe::test {

struct DrawnRun {
  Workload work;
  Layout layout;
  bool is_bf16 = false;  // for the tests that can take either precision
};

// A model of any family and odd sizes, on up to 8 workers with all kinds of parallelism together.
DrawnRun draw_run(uint64_t seed);

// The value of each option that changes a run's programs, by the option's name.
std::map<std::string, std::string> options_of(const DrawnRun& run);

// In the runs with an index below this, each value of an option meets each value of every other.
constexpr int kPairwiseRuns = 28;
DrawnRun pairwise_run(int index);

}  // namespace grappe::test
