// Passes a worker's traces through the run directory. Requests come through control/, and each rank
// writes its part to the generation's folder, where rank 0 joins them.
#pragma once

#include "base/stopwatch.h"
#include "cluster/control/control_folder.h"
#include "cluster/worker/side_task.h"
#include "io/console.h"
#include "train/agent_client.h"

namespace grappe {

class TraceFiles : public TraceReporter {
 public:
  TraceFiles(const RunDirectory& directory, const RankAssignment& assignment)
      : directory_(directory),
        assignment_(assignment),
        fence_(directory.fence(assignment.generation)) {}

  std::string name_of_track(int rank) const override;
  void write_part(int64_t step, int rank, const std::string& events) override;
  bool is_asked_for(int64_t step, bool follows_a_trace) override;
  void join_parts(int64_t step) override;
  void write_timeline(Json timeline) override;

 private:
  Location part_file(int rank) const;

  const RunDirectory& directory_;
  const RankAssignment& assignment_;
  WriteFence fence_;
  std::vector<int64_t> requested_steps_;
  std::optional<Stopwatch> since_poll_;
  std::optional<std::vector<int64_t>> polled_steps_;  // the poll's, while that is busy
  SideTask poll_{directory_.is_in_bucket()};
  SideTask timeline_{directory_.is_in_bucket()};
};

}  // namespace grappe
