// The buffer is an in-memory file, which is filled through a pinned mapping or by writes.
#include "train/snapshot_buffer.h"

#include <sys/mman.h>

namespace grappe {
namespace {

int64_t snapshot_bytes(std::span<const StatePart> parts, const std::string& header) {
  int64_t bytes = std::ssize(header) + static_cast<int64_t>(sizeof(RecentSteps));
  for (const StatePart& part : parts) {
    for (const TensorSlice& piece : part.slices) bytes += piece.box.size() * size_of(DType::f32);
  }
  return bytes;
}

}  // namespace

SnapshotBuffer::SnapshotBuffer(std::vector<StatePart> parts)
    : parts_(std::move(parts)),
      header_(shard_header(parts_)),
      file_(File::in_memory(snapshot_bytes(parts_, header_))) {
  file_.write_at(0, std::as_bytes(std::span(header_)));
}

void SnapshotBuffer::pin(Device& device) {
  const size_t size = file_.size();
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor(), 0);
  if (address == MAP_FAILED) return;
  mapping_.reset(static_cast<std::byte*>(address), [size](std::byte* at) { ::munmap(at, size); });
  pin_ = device.pin({mapping_.get(), size});
  if (!pin_) mapping_.reset();
}

void SnapshotBuffer::fill(const RecentSteps& recent, const std::function<void()>& on_progress) {
  int64_t at = std::ssize(header_);
  const auto advance = [&](int64_t floats) {
    at += floats * size_of(DType::f32);
    on_progress();
  };
  if (is_pinned()) {
    for (const StatePart& part : parts_) {
      for (const TensorSlice& piece : part.slices) {
        part.read(piece.offset, std::span(reinterpret_cast<float*>(mapping_.get() + at),
                                          static_cast<size_t>(piece.box.size())));
        advance(piece.box.size());
      }
    }
  } else {
    // Writing, unlike mapping, spares fresh pages a page fault and zeroing.
    for_each_chunk(parts_, [&](const StatePart& /*part*/, const TensorSlice& /*piece*/,
                               std::span<const float> chunk) {
      file_.write_at(at, std::as_bytes(chunk));
      advance(std::ssize(chunk));
    });
  }
  file_.write_at(at, std::as_bytes(std::span(recent)));
}

RecentSteps recent_steps_of(const Readable& snapshot) {
  RecentSteps recent;
  snapshot.read_at(snapshot.size() - static_cast<int64_t>(sizeof recent),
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
