#pragma once

#include "base/json.h"
#include "cluster/coordinator/membership.h"
#include "io/fence.h"
#include "observe/worker_figures.h"

// What a leader leaves in its generation's folder. The next generation inherits the folder.

namespace grappe {

// A live run: from one `grappe train`, until the last machine is gone.
struct Session {
  double began = 0;  // Unix seconds
  int64_t first_step = 0;
};

void write_assignment(const Fence& fence, const RankAssignment& assignment);
// Nothing where the generation has none, or no longer holds the folder.
std::optional<RankAssignment> read_assignment(const Fence& fence);
// The last roster that had workers, of this generation or an earlier one.
std::optional<RankAssignment> read_last_assignment(const Fence& fence);

// What rank 0 last measured.
struct Figures {
  int64_t generation = 0;
  std::optional<NetworkFigures> network{};
  std::vector<WorkerFigures> workers{};  // by rank
};

// Writing is best effort. Reading gives empty ones where they are not of that generation.
void write_figures(const Fence& fence, const Figures& figures);
Figures read_figures(const Fence& fence, int64_t generation);

// Of the last step that was timed, in any generation; null where there is none. Best effort too.
void write_timeline(const Fence& fence, const Json& timeline);
Json read_timeline(const Fence& fence);

void write_session(const Fence& fence, const Session& session);
Session read_session(const Fence& fence);

}  // namespace grappe
