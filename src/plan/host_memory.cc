// A machine keeps its workers' snapshots, and as many replicas for other machines.
#include "plan/host_memory.h"

namespace grappe {

HostMemory host_memory(const Plan& plan, const DeviceTraits& device, int workers, int machines) {
  const MemoryNeed& need = plan.memory;
  const Layout& layout = plan.layout;
  const bool is_on_host = device.memory_bytes == 0;
  const int64_t part_bytes = need.all_saved_bytes / layout.workers();
  int64_t bytes = 0;  // for each worker
  if (plan.takes_snapshots) {
    bytes = part_bytes * kSnapshotBuffers * (machines > 1 ? 2 : 1);
  } else if (plan.has_room_for_snapshot) {
    bytes = part_bytes;
  }
  // A just-in-time snapshot, unless the live state serves as that.
  if (plan.has_room_for_snapshot && (!is_on_host || need.has_narrow_state))
    bytes += part_bytes * layout.mesh.dp_replicate;
  const int64_t own_bytes =
      is_on_host ? need.machine_bytes / layout.workers() : need.offloaded_bytes;
  return {own_bytes * workers, bytes * workers};
}

}  // namespace grappe
