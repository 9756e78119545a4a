// Times how long the run has been waiting, and how long its leader has not written the status.
#include "launch/slurm/stall_detector.h"

#include "cluster/store/store.h"

namespace grappe::slurm {
namespace {

// In multiples of cluster.timeout_s. The second is long, since a leader is also silent while it
// checks a checkpoint.
constexpr double kStalledTimeouts = 6;
constexpr double kLeaderlessTimeouts = 120;
constexpr double kMaxGapSeconds = 15;

}  // namespace

std::string StallDetector::check(const RunStatus& status, const RunDirectory& directory) {
  // There are no calls during a storage outage, and that time must not count.
  const bool follows_gap = since_check_.seconds() > kMaxGapSeconds;
  since_check_ = {};
  if (follows_gap) since_leader_seen_ = since_healthy_ = {};
  double written = 0;
  try {
    written = directory.status_file().info().value_or(FileInfo()).modified;
  } catch (const std::exception& error) {
    if (!is_storage_error(error)) throw;
  }
  if (written != written_ || status.state != RunState::training) since_leader_seen_ = {};
  written_ = written;
  const bool lacks_store = status.reason == kStoreIsSilent || status.reason == kStoreIsFull;
  if (status.state != RunState::waiting && !lacks_store) since_healthy_ = {};
  if (since_leader_seen_.seconds() > kLeaderlessTimeouts * timeout_s_) return kStoreIsSilent;
  return since_healthy_.seconds() > kStalledTimeouts * timeout_s_ ? status.reason : "";
}

}  // namespace grappe::slurm
