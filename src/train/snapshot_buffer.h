// Holds one rank's part of a snapshot in host memory, with the metrics of the most recent steps.
#pragma once

#include <array>

#include "backend/device.h"
#include "checkpoint/shards.h"
#include "observe/run_log.h"

namespace grappe {

// Indexed by step modulo the size. Snapshots carry them, since the machine that writes the metrics
// may die before its last lines are stored.
using RecentSteps = std::array<StepMetrics, 1024>;

// A shard and then the recent steps, in memory that can be handed to another process.
class SnapshotBuffer {
 public:
  explicit SnapshotBuffer(std::vector<StatePart> parts);

  const File& file() const { return file_; }
  // For a buffer that is reused: pins it if possible, so that the device copies straight into it.
  // The device must be idle, and must outlive the buffer.
  void pin(Device& device);
  bool is_pinned() const { return pin_ != nullptr; }
  // Reads the parts' current values, and calls `on_progress` as it goes.
  void fill(const RecentSteps& recent, const std::function<void()>& on_progress);

 private:
  std::vector<StatePart> parts_;
  std::string header_;
  File file_;
  std::shared_ptr<std::byte> mapping_;  // of the file, while it is pinned
  HostPin pin_;
};

RecentSteps recent_steps_of(const Readable& snapshot);

// Makes the metrics end at `step`.
void restore_metrics(RunLog& log, const Json& last_line, const RecentSteps& recent, int64_t step);

}  // namespace grappe
