// Chooses a parallel layout for any number of workers that a run comes to have.
#pragma once

#include "base/json.h"
#include "checkpoint/run_spec.h"
#include "cluster/coordinator/agent_io.h"
#include "plan/choose_layout.h"
#include "resolve/resolved_run.h"
#include "runtime/hardware.h"

namespace grappe {

// It assumes that all machines have the same kind of device as this one.
class Planner {
 public:
  // Rejects a run file with a layout that cannot work, in any phase after `step`: on this machine's
  // workers if it is the only one, and otherwise on any number. `numerics` are those of that step.
  Planner(std::vector<PhaseWork> phases, int64_t step, const WorkerSetup& hardware,
          ExactModeSettings numerics);

  int64_t memory_bytes() const { return limits_.machine_bytes; }
  // For the phase that takes `step`. With `may_override`, the layout may depart from the run file's
  // parallel degrees.
  LeaderIo::Planned plan(int64_t step, int workers, int64_t bytes_per_worker,
                         const std::string& choices, bool may_override);

 private:
  ExactModeSettings check_alone(const PhaseWork& phase, const ExactModeSettings& earlier) const;
  LeaderIo::Planned plan_phase(const PhaseWork& phase, int workers, int64_t bytes_per_worker,
                               const std::string& choices, bool may_override);
  LeaderIo::Planned try_constraints(const PhaseWork& phase, const LayoutConstraints& constraints,
                                    int64_t bytes_per_worker) const;

  std::vector<PhaseWork> phases_;
  const WorkerSetup& hardware_;
  MemoryLimits limits_ = memory_limits();  // read before any worker allocates memory
  ExactModeSettings initial_numerics_;
  std::map<std::tuple<int, int, int64_t, std::string, bool>, LeaderIo::Planned> cache_;
};

}  // namespace grappe
