// Keeps a CPU worker's gradients and activations in memory that its agent holds too. A new process
// would spend seconds on page faults for them, and the next worker of that rank does not.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "io/shared_memory.h"
#include "plan/rank_plan.h"

namespace grappe {

class ScratchMemory {
 public:
  // Returns null where it would gain nothing, or be slower than a process's own memory. `earlier`
  // is that of the last worker of this rank and layout.
  static std::unique_ptr<ScratchMemory> make(const RankPlan& plan, const DeviceTraits& device,
                                             std::optional<File> earlier);

  const File& file() const { return memory_.file(); }
  // All of the plan's regions but those of the state. They are zeroed.
  const std::map<Region, std::byte*>& regions() const { return regions_; }

 private:
  explicit ScratchMemory(SharedMemory memory) : memory_(std::move(memory)) {}

  SharedMemory memory_;
  std::map<Region, std::byte*> regions_;
};

}  // namespace grappe
