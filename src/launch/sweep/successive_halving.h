// Keeps the results of a sweep's trials, and decides by successive halving which ones run next.
#pragma once

#include <optional>

#include "base/json.h"

namespace grappe::sweep {

struct Trial {
  std::vector<std::string> settings;
  int64_t steps = 0;             // the length of the full run
  std::vector<double> losses{};  // the held-out loss at the end of each finished round
  std::string failure{};         // why the round after those failed, if it did
  bool has_diverged = false;     // if so, a retry would fail too
};

// Each round trains `factor` times as far as the one before, with the best 1/`factor` of its
// trials. The last round trains to the full length. This class does no I/O.
class SuccessiveHalving {
 public:
  // A factor of 1 makes one round.
  SuccessiveHalving(std::vector<Trial> trials, int factor);

  const std::vector<Trial>& trials() const { return trials_; }
  int rounds() const { return rounds_; }
  int64_t last_step(size_t trial, int round) const;
  // The trials that still have to run in the earliest unfinished round.
  std::vector<size_t> pending() const;
  // Orders the trials by most rounds finished, and then by lowest loss. Failed trials come last.
  std::vector<size_t> ranking() const;

  void add_loss(size_t trial, double loss) { trials_.at(trial).losses.push_back(loss); }
  void add_failure(size_t trial, std::string reason, bool has_diverged);

  Json to_json() const;
  // Loads the stored results of the same sweep. Failures that a retry may fix are cleared, unless a
  // later round has begun without those trials.
  void resume(const Json& stored);

 private:
  std::vector<Trial> trials_;
  int factor_;
  int rounds_ = 1;
};

}  // namespace grappe::sweep
