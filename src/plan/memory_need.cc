// The peak counts the programs' regions, the workspace, the instructions and the communicators.
#include "plan/memory_need.h"

#include <fmt/core.h>

#include <numeric>

#include "base/text.h"
#include "base/token.h"

namespace grappe {
namespace {

// The memory of one instruction, with its views, buffers and launch.
constexpr int64_t kBytesPerInstruction = 800;

int64_t connection_bytes(const RankPlan& plan, const Layout& layout, const DeviceTraits& device) {
  // The hosts have one group for votes, and one for checkpoints.
  int64_t bytes = layout.workers() > 1 ? 2 * device.host_group_bytes : 0;
  for (const Group group : plan.groups())
    bytes += is_link(group) ? device.link_bytes : device.group_bytes;
  return bytes;
}

// `extra_bytes` is the additional host memory of each worker.
bool fits_with_extra(const MemoryNeed& need, int64_t extra_bytes, const MemoryLimits& limits,
                     const DeviceTraits& device) {
  const int64_t own_bytes =
      (device.memory_bytes > 0 ? need.offloaded_bytes : need.peak_bytes) + extra_bytes;
  const int64_t workers = ceil_div(need.machine_bytes, need.peak_bytes);
  return own_bytes + device.reserved_bytes <= limits.process_bytes &&
         own_bytes * workers <= limits.machine_bytes;
}

// A worker that loses its peers during the commit vote leaves two snapshots, from before and after
// the update. A GPU worker also keeps the pinned buffer of a checkpoint.
int64_t full_snapshot_count(const DeviceTraits& device) { return device.gpu ? 3 : 2; }

}  // namespace

bool MemoryNeed::fits(const MemoryLimits& limits, const DeviceTraits& device) const {
  if (device.memory_bytes > 0) {
    return peak_bytes <= device.usable_bytes() &&
           (offloaded_bytes == 0 || fits_with_extra(*this, 0, limits, device));
  }
  return peak_bytes + device.reserved_bytes <= limits.process_bytes &&
         machine_bytes <= limits.machine_bytes;
}

// The margin is wide, because the page cache fills as the snapshot is written.
bool MemoryNeed::fits_with_one_snapshot(const MemoryLimits& limits,
                                        const DeviceTraits& device) const {
  return fits_with_extra(*this, full_snapshot_count(device) * saved_bytes, limits, device);
}

bool MemoryNeed::fits_with_snapshots(const MemoryLimits& limits, const DeviceTraits& device,
                                     int replicas) const {
  return fits_with_extra(*this,
                         full_snapshot_count(device) * saved_bytes + 6 * saved_bytes / replicas,
                         limits, device);
}

std::string MemoryNeed::describe_shortfall(const MemoryLimits& limits,
                                           const DeviceTraits& device) const {
  const std::string parts =
      fmt::format("{} of a worker's {} are weights and optimizer state",
                  format_bytes(kinds.weights + kinds.optimizer), format_bytes(peak_bytes));
  if (device.memory_bytes > 0 && peak_bytes <= device.usable_bytes()) {
    const int64_t workers = ceil_div(machine_bytes, peak_bytes);
    return fmt::format(
        "needs {} of host memory for each worker, which has {}", format_bytes(offloaded_bytes),
        format_bytes(std::min(limits.process_bytes, limits.machine_bytes / workers)));
  }
  if (device.memory_bytes > 0) {
    return fmt::format(
        "needs {} on a device that has {} free, of which a plan may use {} ({}; {} are set aside "
        "for libraries)",
        format_bytes(peak_bytes), format_bytes(device.memory_bytes),
        format_bytes(device.usable_bytes()), parts, format_bytes(device.overhead_bytes));
  }
  if (peak_bytes + device.reserved_bytes > limits.process_bytes) {
    return fmt::format("needs {} in one process, where ulimit leaves {} ({})",
                       format_bytes(peak_bytes + device.reserved_bytes),
                       format_bytes(limits.process_bytes), parts);
  }
  return fmt::format("needs {}, and this machine has {} available ({})",
                     format_bytes(machine_bytes), format_bytes(limits.machine_bytes), parts);
}

void MemoryNeed::add_stage(const RankPlan& plan, const Layout& layout, const Backend& backend,
                           int64_t repeats) {
  RegionSizes sizes = plan.region_sizes();
  int64_t peak = plan.workspace_bytes(backend) + backend.traits().overhead_bytes +
                 6 * repeats * sizes[column_region(kTokensColumn)];
  const auto is_elsewhere = [&](const Region& region) {
    return backend.traits().memory_bytes > 0 && layout.offloads(region);
  };
  int64_t offloaded = 0;
  for (const auto& [region, bytes] : sizes) (is_elsewhere(region) ? offloaded : peak) += bytes;
  for (const auto& [kind, program] : plan.programs) {
    peak += std::ssize(program.instructions) * kBytesPerInstruction *
            (kind == ProgramKind::train ? repeats : 1);
  }
  peak += connection_bytes(plan, layout, backend.traits());
  int64_t state = 0;
  int64_t saved = 0;
  MemoryKinds own;
  for (const StateRegion& each : plan.state.regions()) {
    const int64_t elements = each.bytes / size_of(each.type);
    const bool is_weights = each.region.kind == Region::Kind::weights;
    state += each.bytes;
    if (each.is_saved()) saved += elements * size_of(DType::f32);
    has_narrow_state |= each.is_saved() && each.type != DType::f32;
    for (const TensorSlice& slice :
         each.is_saved() ? plan.state.saved_slices(each, true) : std::vector<TensorSlice>()) {
      all_saved_bytes += slice.box.size() * size_of(DType::f32) *
                         (layout.workers() / layout.mesh.pipeline / layout.mesh.dp_replicate);
    }
    if (is_elsewhere(each.region)) continue;
    (is_weights ? own.weights : own.optimizer) += each.bytes;
    if (is_weights && !each.is_frozen) own.gradients += elements * size_of(layout.gradient_type());
  }
  state_bytes = std::max(state_bytes, state);
  saved_bytes = std::max(saved_bytes, saved);
  offloaded_bytes = std::max(offloaded_bytes, offloaded);
  machine_bytes += peak * (layout.workers() / layout.mesh.pipeline);
  if (peak <= peak_bytes) return;
  peak_bytes = peak;
  const int64_t arena = sizes[kArena];
  own.gradients = std::min(own.gradients, arena);
  own.activations = arena - own.gradients;
  own.other = peak - own.weights - own.optimizer - arena;
  kinds = own;
}

}  // namespace grappe
