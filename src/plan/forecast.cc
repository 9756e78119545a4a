// Goodput accounts for checkpoints, snapshots, audits and the work that each failure loses.
#include "plan/forecast.h"

#include <cmath>

namespace grappe {

// The prediction is for evenly loaded experts. Under expert parallelism all wait for the busiest
// rank.
std::array<double, 2> likely_range(const Plan& plan) {
  constexpr double kError = 0.15;
  constexpr double kBusiestExpertRank = 1.5;  // over the mean
  const StepTime& time = plan.time;
  const double waits_s =
      plan.layout.mesh.expert > 1 ? (kBusiestExpertRank - 1) * time.experts_s : 0;
  return {time.step_s() / (1 + kError), (time.step_s() + waits_s) / (1 - kError)};
}

Forecast forecast(const Plan& plan, const RunConfig& config, int64_t saved_bytes,
                  const Rates& rates, const Reliability& reliability) {
  const Layout& layout = plan.layout;
  const auto machines = static_cast<double>(ceil_div(layout.workers(), rates.workers_per_machine));
  const double step_s = plan.time.step_s();
  const int64_t own_bytes = saved_bytes / layout.workers();
  const double disk_bytes_per_s =
      reliability.disk_bytes_per_s > 0 ? reliability.disk_bytes_per_s : 1e9 * machines;
  const double write_s = static_cast<double>(saved_bytes) / disk_bytes_per_s;
  const double copy_s = static_cast<double>(own_bytes) / rates.copy_bytes_per_s;
  const double pause_s = plan.has_room_for_snapshot ? copy_s : write_s;

  Forecast result;
  result.failure_every_s = 3600 * reliability.node_mtbf_hours / machines;
  // Young's optimal interval, as if every failure restarted from a checkpoint on disk.
  result.checkpoint_every_s =
      std::max({std::sqrt(2 * pause_s * result.failure_every_s), write_s, step_s});

  // A machine's snapshots are lost with it, so only those on other machines count.
  const int workers_per_replica = layout.workers() / layout.mesh.dp_replicate;
  const bool has_replica = machines > 1 && plan.has_room_for_snapshot &&
                           layout.workers() - workers_per_replica >= rates.workers_per_machine;
  const double replicate_s =
      machines > 1 ? static_cast<double>(own_bytes) / rates.between_machines.bytes_per_s : 0;
  const double snapshot_every_s = std::max(step_s, (copy_s + replicate_s) / kSnapshotTimeFraction);
  double redone_s = result.checkpoint_every_s / 2 + write_s;
  if (plan.takes_snapshots && machines > 1) redone_s = std::min(redone_s, snapshot_every_s / 2);
  if (has_replica) redone_s = step_s / 2;
  result.lost_per_failure_s = config.cluster.timeout_s + reliability.restart_s + redone_s;

  const double overhead = pause_s / result.checkpoint_every_s +
                          (plan.takes_snapshots ? copy_s / snapshot_every_s : 0) +
                          (layout.can_audit() ? config.health.audit : 0);
  result.goodput = 1 / ((1 + overhead) * (1 + result.lost_per_failure_s / result.failure_every_s));
  result.days = static_cast<double>(config.train.last_step()) * step_s / result.goodput / 86400;
  return result;
}

}  // namespace grappe
