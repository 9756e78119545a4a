// Runs a hyperparameter sweep, and resumes one that was interrupted.
#pragma once

#include "launch/sweep/runners.h"
#include "launch/sweep/space.h"
#include "launch/sweep/successive_halving.h"

namespace grappe::sweep {

// A sweep's state is a folder with sweep.json, and a run directory for each trial.
class Sweep {
 public:
  // Validates every trial's settings, locks the folder, and loads the results of an earlier start.
  Sweep(const Submission& each, const Space& space, int halving, Path folder);

  // Returns false if a signal interrupted the sweep. The caller must be single-threaded.
  bool run(Runner& runner);

  const SuccessiveHalving& halving() const { return halving_; }
  Path folder_of(size_t trial) const;

 private:
  int round_of(size_t trial) const;
  std::vector<std::string> overrides_of(size_t trial) const;
  // Records how the trial's current round ended. Returns false if its directory does not show that.
  bool read_result(size_t trial);
  void save() const;

  Path folder_;
  SuccessiveHalving halving_;
  Json base_;
  File lock_;
};

}  // namespace grappe::sweep
