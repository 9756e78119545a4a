// Holds one rank's part of a snapshot in host memory, with the metrics of the most recent steps.
#pragma once

#include <array>

#include "backend/device.h"
#include "checkpoint/shards.h"
#include "checkpoint/snapshot_seal.h"
#include "io/shared_memory.h"
#include "observe/run_log.h"

namespace grappe {

// Indexed by step modulo the size. Snapshots carry them, since the machine that writes the metrics
// may die before its last lines are stored.
using RecentSteps = std::array<StepMetrics, 1024>;

// The end of every snapshot.
struct SnapshotTrailer {
  RecentSteps recent{};
  double cost_s = 0;         // of taking it
  double time = 0;           // Unix seconds
  int64_t step = kUnsealed;  // the seal: see checkpoint/snapshot_seal.h

  // Other processes read the seal at any time, so it is ordered with the contents' changes.
  void seal(int64_t value);
};

SnapshotTrailer& trailer_of(const SharedMemory& snapshot);

// A shard and then the trailer, in memory that can be handed to another process.
class SnapshotBuffer {
 public:
  // Takes over `earlier` as it is, if that has the right size.
  explicit SnapshotBuffer(std::vector<StatePart> parts, std::optional<File> earlier = {});

  const File& file() const { return memory_.file(); }
  SnapshotTrailer& trailer() const { return trailer_of(memory_); }

  // For a buffer that is reused: pins it if possible, so that the device copies straight into it.
  // The device must be idle, and must outlive the buffer.
  void pin(Device& device) { pin_ = device.pin(memory_.bytes()); }
  bool is_pinned() const { return pin_ != nullptr; }

  // Reads the parts' current values, and calls `on_progress` as it goes.
  void fill(int64_t step, const RecentSteps& recent, const std::function<void()>& on_progress);

 private:
  std::vector<StatePart> parts_;
  std::string header_;
  SharedMemory memory_;
  HostPin pin_;
};

RecentSteps recent_steps_of(const Readable& snapshot);

// Makes the metrics end at `step`.
void restore_metrics(RunLog& log, const Json& last_line, const RecentSteps& recent, int64_t step);

}  // namespace grappe
