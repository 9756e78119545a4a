#pragma once

#include <array>

#include "backend/device.h"
#include "checkpoint/shards.h"
#include "observe/run_log.h"

namespace grappe {

// By step modulo the size. The machine that wrote the metrics may have died with the last lines.
using RecentSteps = std::array<StepMetrics, 1024>;

// A shard and then the recent steps, in memory that can be handed to another process.
class SnapshotBuffer {
 public:
  explicit SnapshotBuffer(std::vector<TensorSetPart> parts);

  const File& file() const { return file_; }
  // For a copy that is filled again and again: has the idle device copy straight into its memory,
  // if it can. The device must outlive it.
  void pin(Device& device);
  bool is_pinned() const { return pin_ != nullptr; }
  // Reads the parts as they are now, and calls `on_progress` as it goes.
  void fill(const RecentSteps& recent, const std::function<void()>& on_progress);

 private:
  std::vector<TensorSetPart> parts_;
  std::string header_;
  File file_;
  std::shared_ptr<std::byte> mapping_;  // of the file, while it is pinned
  HostPin pin_;
};

RecentSteps recent_steps_of(const Readable& copy);

// Makes the metrics end at `step`.
void restore_metrics(RunLog& log, const Json& last_line, const RecentSteps& recent, int64_t step);

}  // namespace grappe
