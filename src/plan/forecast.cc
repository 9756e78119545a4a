#include "plan/forecast.h"

#include <cmath>

namespace grappe {

Forecast forecast(const Plan& plan, const RunConfig& config, int64_t saved_bytes,
                  const Rates& rates, const Reliability& reliability) {
  const Layout& layout = plan.layout;
  const auto nodes = static_cast<double>(ceil_div(layout.workers(), rates.workers_per_machine));
  const double step_s = plan.time.step_s();
  const int64_t own_bytes = saved_bytes / layout.workers();
  const double disk_bytes_per_s =
      reliability.disk_bytes_per_s > 0 ? reliability.disk_bytes_per_s : 1e9 * nodes;
  const double write_s = static_cast<double>(saved_bytes) / disk_bytes_per_s;
  const double copy_s = static_cast<double>(own_bytes) / rates.copy_bytes_per_s;
  const double pause_s = plan.has_room_for_copy ? copy_s : write_s;

  Forecast result;
  result.failure_every_s = 3600 * reliability.node_mtbf_hours / nodes;
  // Young's interval, as if every failure went back to the disk.
  result.checkpoint_every_s =
      std::max({std::sqrt(2 * pause_s * result.failure_every_s), write_s, step_s});

  // A node's copies are lost with it, so only other nodes' count.
  const int each_replica = layout.workers() / layout.mesh.dp_replicate;
  const bool has_replica = nodes > 1 && plan.has_room_for_copy &&
                           layout.workers() - each_replica >= rates.workers_per_machine;
  const double spread_s =
      nodes > 1 ? static_cast<double>(own_bytes) / rates.between_machines.bytes_per_s : 0;
  const double snapshot_every_s = std::max(step_s, (copy_s + spread_s) / kSnapshotShare);
  double redone_s = result.checkpoint_every_s / 2 + write_s;
  if (plan.takes_snapshots && nodes > 1) redone_s = std::min(redone_s, snapshot_every_s / 2);
  if (has_replica) redone_s = step_s / 2;
  result.lost_per_failure_s = config.cluster.timeout_s + reliability.restart_s + redone_s;

  const double chores = pause_s / result.checkpoint_every_s +
                        (plan.takes_snapshots ? copy_s / snapshot_every_s : 0) +
                        (layout.can_audit() ? config.health.audit : 0);
  result.goodput = 1 / ((1 + chores) * (1 + result.lost_per_failure_s / result.failure_every_s));
  result.days = static_cast<double>(config.train.last_step()) * step_s / result.goodput / 86400;
  const int snapshots = !plan.takes_snapshots ? 0 : nodes > 1 ? 6 : 3;
  result.copies_bytes = own_bytes * (snapshots + (plan.has_room_for_copy ? 1 : 0));
  return result;
}

}  // namespace grappe
