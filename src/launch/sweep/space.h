// Expands a sweep's --grid and --random arguments into the settings of each trial.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace grappe::sweep {

constexpr int64_t kMaxTrials = 10'000;

struct Space {
  std::vector<std::string> grid;    // KEY=A,B
  std::vector<std::string> random;  // KEY=LOW:HIGH, KEY=log:LOW:HIGH or KEY=A,B
  int64_t draws = 8;                // random draws for each point of the grid
  uint64_t seed = 0;
};

// Returns each trial's KEY=VALUE settings, with the keys in the same order for all. The last key of
// the grid varies fastest.
std::vector<std::vector<std::string>> trials_of(const Space& space);

}  // namespace grappe::sweep
