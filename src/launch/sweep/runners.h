// Runs a sweep's trials, as local processes or as jobs of a scheduler.
#pragma once

#include <memory>

#include "base/interface.h"
#include "launch/submission.h"

namespace grappe::sweep {

// One round of one trial that has been started.
class Attempt : public Interface<Attempt> {
 public:
  virtual bool has_ended() = 0;
  // Why it failed, for when its run directory does not say.
  virtual std::string failure_reason() const = 0;
  // Tells it to save and exit, and returns true. A job that outlives the sweep just returns false.
  virtual bool interrupt() = 0;
};

class Runner : public Interface<Runner> {
 public:
  // How many trials it runs at a time.
  virtual size_t slots() const = 0;
  virtual std::unique_ptr<Attempt> start(const std::vector<std::string>& overrides,
                                         const Path& run_dir, size_t slot) = 0;
};

// `each` gives the run file and a trial's workers. By default all GPUs are used, or one trial runs
// at a time on the CPU.
std::unique_ptr<Runner> make_local_runner(const Submission& each, const RunConfig& config,
                                          std::optional<int> parallel);
// By default all of a round's trials are submitted at once.
std::unique_ptr<Runner> make_scheduler_runner(const Submission& each, std::optional<int> parallel);

}  // namespace grappe::sweep
