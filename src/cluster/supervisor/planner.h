// Chooses a parallel layout for any number of workers that a run comes to have.
#pragma once

#include "base/json.h"
#include "checkpoint/run_spec.h"
#include "cluster/coordinator/agent_io.h"
#include "plan/choose_layout.h"
#include "runtime/hardware.h"

namespace grappe {

// It assumes that all machines have the same kind of device as this one.
class Planner {
 public:
  // Rejects a run file whose layout cannot work: on this machine's workers if it is the only one,
  // and otherwise on any number. `numerics` are those of the newest checkpoint.
  Planner(const RunConfig& config, Workload work, const WorkerSetup& hardware,
          ExactModeSettings numerics);

  int64_t memory_bytes() const { return limits_.machine_bytes; }
  // With `may_override`, the layout may depart from the run file's parallel degrees.
  LeaderIo::Planned plan(int workers, int64_t bytes_per_worker, const std::string& choices,
                         bool may_override);

 private:
  LeaderIo::Planned try_constraints(const LayoutConstraints& constraints,
                                    int64_t bytes_per_worker) const;

  const RunConfig& config_;
  Workload work_;
  const WorkerSetup& hardware_;
  MemoryLimits limits_ = memory_limits();  // read before any worker allocates memory
  ExactModeSettings initial_numerics_;
  std::map<std::tuple<int, int64_t, std::string, bool>, LeaderIo::Planned> cache_;
};

}  // namespace grappe
