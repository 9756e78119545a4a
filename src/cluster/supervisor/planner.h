#pragma once

#include "base/json.h"
#include "checkpoint/run_spec.h"
#include "cluster/coordinator/agent_io.h"
#include "plan/choose_layout.h"
#include "runtime/hardware.h"

namespace grappe {

// Layouts for whatever number of workers a run comes to have. All machines are taken to have this
// one's kind of device.
class Planner {
 public:
  // Rejects a run file whose layout cannot work: on this machine's workers if it is the only one,
  // and otherwise on any number. `numerics` are those of the newest checkpoint.
  Planner(const RunConfig& config, Workload work, const Hardware& hardware, Numerics numerics);

  int64_t memory_bytes() const { return limits_.machine_bytes; }
  LeaderIo::Planned plan(int workers, int64_t bytes_per_worker, const std::string& choices,
                         bool may_stray);

 private:
  LeaderIo::Planned try_constraints(const LayoutConstraints& constraints,
                                    int64_t bytes_per_worker) const;

  const RunConfig& config_;
  Workload work_;
  const Hardware& hardware_;
  MemoryLimits limits_ = memory_limits();  // before any worker takes its share
  Numerics first_choices_;
  std::map<std::tuple<int, int64_t, std::string, bool>, LeaderIo::Planned> known_;
};

}  // namespace grappe
