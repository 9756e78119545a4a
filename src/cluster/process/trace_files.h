#pragma once

#include "base/console.h"
#include "cluster/control.h"
#include "train/supervisor.h"

namespace grappe {

// Requests come through control/, and each rank's part goes through the generation's folder.
class TraceFiles : public TraceDesk {
 public:
  TraceFiles(const RunDirectory& directory, const Roster& roster)
      : directory_(directory), roster_(roster), fence_(directory.fence(roster.generation)) {}

  std::string name_of_track(int rank) const override;
  void write_part(int64_t step, int rank, const std::string& events) override;
  bool is_asked_for(int64_t step, bool follows_a_trace) override;
  void join_parts(int64_t step) override;
  void write_timeline(Json timeline) override;

 private:
  Path part_file(int rank) const;

  const RunDirectory& directory_;
  const Roster& roster_;
  Fence fence_;
  std::vector<int64_t> wanted_;
  std::optional<Stopwatch> since_look_;
};

}  // namespace grappe
