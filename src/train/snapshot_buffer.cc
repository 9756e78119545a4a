// The buffer is an in-memory file, which is filled through a mapping.
#include "train/snapshot_buffer.h"

#include <atomic>
#include <cstddef>
#include "base/stopwatch.h"
#include "io/system.h"

namespace grappe {
namespace {

SharedMemory memory_for(std::span<const StatePart> parts, const std::string& header,
                        std::optional<File> earlier) {
  int64_t bytes = std::ssize(header) + static_cast<int64_t>(sizeof(SnapshotTrailer));
  for (const StatePart& part : parts) {
    for (const TensorSlice& piece : part.slices) bytes += piece.box.size() * size_of(DType::f32);
  }
  bytes = round_up(bytes, alignof(SnapshotTrailer));
  if (earlier && earlier->size() == bytes) return SharedMemory(std::move(*earlier));
  return SharedMemory(bytes);
}

// The slices' elements in their region, with neighbours joined: long copies bypass the cache.
std::vector<Range> runs_of(const StatePart& part) {
  constexpr int64_t kMaxElements = int64_t{1} << 26;
  std::vector<Range> runs;
  for (const TensorSlice& piece : part.slices) {
    if (runs.empty() || runs.back().end != piece.offset || runs.back().size() >= kMaxElements)
      runs.push_back({piece.offset, piece.offset});
    runs.back().end += piece.box.size();
  }
  return runs;
}

}  // namespace

void SnapshotTrailer::seal(int64_t value) { std::atomic_ref(step).exchange(value); }

SnapshotTrailer& trailer_of(const SharedMemory& snapshot) {
  static_assert(offsetof(SnapshotTrailer, step) + sizeof(int64_t) == sizeof(SnapshotTrailer));
  return *reinterpret_cast<SnapshotTrailer*>(snapshot.bytes().last(sizeof(SnapshotTrailer)).data());
}

SnapshotBuffer::SnapshotBuffer(std::vector<StatePart> parts, std::optional<File> earlier)
    : parts_(std::move(parts)),
      header_(shard_header(parts_)),
      memory_(memory_for(parts_, header_, std::move(earlier))) {}

void SnapshotBuffer::fill(int64_t step, const RecentSteps& recent,
                          const std::function<void()>& on_progress) {
  const Stopwatch stopwatch;
  trailer().seal(kUnsealed);
  std::byte* at = std::ranges::copy(std::as_bytes(std::span(header_)), memory_.bytes().data()).out;
  for (const StatePart& part : parts_) {
    for (const Range& run : runs_of(part)) {
      part.read(run.begin, std::span(reinterpret_cast<float*>(at), run.size()));
      at += run.size() * size_of(DType::f32);
      on_progress();
    }
  }
  trailer().recent = recent;
  trailer().cost_s = stopwatch.seconds();
  trailer().time = unix_seconds();
  trailer().seal(step);
}

RecentSteps recent_steps_of(const Readable& snapshot) {
  RecentSteps recent;
  snapshot.read_at(snapshot.size() - static_cast<int64_t>(sizeof(SnapshotTrailer)),
                   std::as_writable_bytes(std::span(recent)));
  return recent;
}

void restore_metrics(RunLog& log, const Json& last_line, const RecentSteps& recent, int64_t step) {
  log.roll_back(step);
  const int64_t first =
      std::max(member_or<int64_t>(last_line, "step", 0), step - std::ssize(recent));
  for (int64_t missing = first + 1; missing <= step; ++missing) {
    const StepMetrics& metrics = recent.at(missing % std::ssize(recent));
    if (metrics.step == missing) log.add_step(metrics);
  }
}

}  // namespace grappe
