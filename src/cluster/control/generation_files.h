// Reads and writes the files in a generation's folder: the rank assignment, rank 0's measurements
// and the session. The next generation (membership epoch) inherits the folder.
#pragma once

#include "base/json.h"
#include "cluster/coordinator/membership.h"
#include "io/fence.h"
#include "observe/worker_metrics.h"

namespace grappe {

// One uninterrupted life of a run: from the first `grappe train` until the last machine is gone.
struct Session {
  double began = 0;  // Unix seconds
  int64_t first_step = 0;
};

void write_assignment(const WriteFence& fence, const RankAssignment& assignment);
// Returns nullopt if the generation has no assignment, or has lost the folder to a later one.
std::optional<RankAssignment> read_assignment(const WriteFence& fence);
// The last assignment that had training workers, in this generation or an earlier one.
std::optional<RankAssignment> read_last_assignment(const WriteFence& fence);

// What rank 0 last measured.
struct GenerationMetrics {
  int64_t generation = 0;
  std::optional<NetworkMetrics> network{};
  std::vector<WorkerMetrics> workers{};  // by rank
};

// Write errors are ignored. Reading returns empty figures if they are of another generation.
void write_generation_metrics(const WriteFence& fence, const GenerationMetrics& figures);
GenerationMetrics read_generation_metrics(const WriteFence& fence, int64_t generation);

// The timeline of the last step that was timed, in any generation; null if there is none. Write
// errors are ignored.
void write_timeline(const WriteFence& fence, const Json& timeline);
Json read_timeline(const WriteFence& fence);

// A shard that a worker has found damaged, for the leader to check.
struct DamageReport {
  int64_t step = 0;  // 0: none
  int shard = 0;
};
// Write errors are ignored.
void write_damage(const WriteFence& fence, const DamageReport& report);
DamageReport read_damage(const WriteFence& fence);

void write_session(const WriteFence& fence, const Session& session);
Session read_session(const WriteFence& fence);

}  // namespace grappe
