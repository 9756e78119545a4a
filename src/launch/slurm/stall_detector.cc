#include "launch/slurm/stall_detector.h"

#include "cluster/store/store.h"

namespace grappe::slurm {
namespace {

// In timeouts. A leader is also silent while it checks a checkpoint.
constexpr double kStalledTimeout = 6;
constexpr double kLeaderlessTimeouts = 120;
constexpr double kMostGapSeconds = 15;

}  // namespace

std::string StallDetector::look(const RunStatus& status, const RunDirectory& directory) {
  // It is not asked while the storage is out, and that time does not count.
  if (std::exchange(since_look_, {}).seconds() > kMostGapSeconds) since_leader_ = since_sound_ = {};
  std::error_code absent;
  const auto written = std::filesystem::last_write_time(directory.status_file(), absent);
  if (std::exchange(written_, written) != written || status.state != RunState::training)
    since_leader_ = {};
  if (status.state != RunState::waiting && status.reason != kStoreIsSilent &&
      status.reason != kStoreIsFull)
    since_sound_ = {};
  if (since_leader_.seconds() > kLeaderlessTimeouts * timeout_s_) return kStoreIsSilent;
  return since_sound_.seconds() > kStalledTimeout * timeout_s_ ? status.reason : "";
}

}  // namespace grappe::slurm
