// The regions lie end to end, each on pages of its own.
#include "train/scratch_memory.h"

#include <algorithm>

namespace grappe {

std::unique_ptr<ScratchMemory> ScratchMemory::make(const RankPlan& plan, const DeviceTraits& device,
                                                   std::optional<File> earlier) {
  constexpr int64_t kPageAlignment = 4096;
  RegionSizes sizes = plan.region_sizes();
  for (const StateRegion& state : plan.state.regions()) sizes.erase(state.region);
  sizes.erase(kTotals);  // whose size the worker sets
  std::map<Region, int64_t> offsets;
  int64_t bytes = 0;
  for (const auto& [region, size] : sizes) {
    offsets[region] = bytes;
    bytes += round_up(size + 1, kPageAlignment);
  }
  if (device.memory_bytes > 0 || bytes < kHugePageBytes || !has_shared_huge_pages()) return nullptr;

  const bool reuses = earlier && earlier->size() == bytes;
  std::unique_ptr<ScratchMemory> scratch(
      new ScratchMemory(reuses ? SharedMemory(std::move(*earlier)) : SharedMemory(bytes)));
  const std::span<std::byte> memory = scratch->memory_.bytes();
  if (reuses) std::ranges::fill(memory, std::byte{});
  for (const auto& [region, offset] : offsets) scratch->regions_[region] = &memory[offset];
  return scratch;
}

}  // namespace grappe
