// Keeps a CPU worker's live state in memory that its agent holds too. So the state outlives the
// worker without a copy, and the next worker of that rank takes it over where it lies.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "plan/rank_plan.h"
#include "train/snapshot_buffer.h"

namespace grappe {

// The memory is laid out as a just-in-time snapshot, whose header points into the regions.
class SharedState {
 public:
  // Returns null if the state cannot be kept so: on a GPU, or with moments that are not fp32.
  // `earlier` is the memory of the last worker of this rank and layout. Its contents stay only if
  // it `has_state`.
  static std::unique_ptr<SharedState> make(const RankPlan& plan, const Layout& layout, int rank,
                                           const DeviceTraits& device, std::optional<File> earlier,
                                           bool has_state);

  const File& file() const { return memory_.file(); }
  const std::map<Region, std::byte*>& regions() const { return regions_; }
  SnapshotTrailer& trailer() const { return trailer_of(memory_); }
  bool has_state() const { return has_state_; }

 private:
  SharedState(SharedMemory memory, bool has_state)
      : memory_(std::move(memory)), has_state_(has_state) {}

  SharedMemory memory_;
  bool has_state_;
  std::map<Region, std::byte*> regions_;
};

}  // namespace grappe
