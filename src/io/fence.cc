// Passes each call on to the fence of a file system or of a bucket.
#include "io/fence.h"

namespace grappe {

WriteFence::WriteFence(const Location& run_directory, int64_t generation)
    : fence_(FileFence(run_directory.path(), generation)) {
  if (run_directory.is_in_bucket()) fence_ = BucketFence(run_directory, generation);
}

int64_t WriteFence::generation() const {
  return std::visit([](const auto& fence) { return fence.generation(); }, fence_);
}

Location WriteFence::folder() const {
  return std::visit([](const auto& fence) -> Location { return fence.folder(); }, fence_);
}

Location WriteFence::staging() const {
  return std::visit([](const auto& fence) -> Location { return fence.staging(); }, fence_);
}

int64_t WriteFence::holder() const {
  return std::visit([](const auto& fence) { return fence.holder(); }, fence_);
}

void WriteFence::check() const {
  std::visit([](const auto& fence) { fence.check(); }, fence_);
}

std::optional<int64_t> WriteFence::take() const {
  return std::visit([](const auto& fence) { return fence.take(); }, fence_);
}

void WriteFence::secure() const {
  std::visit([](const auto& fence) { fence.secure(); }, fence_);
}

void WriteFence::write(const Location& file, const WriteContents& write) const {
  std::visit([&](const auto& fence) { fence.write(file, write); }, fence_);
}

void WriteFence::write(const Location& file, std::string_view contents) const {
  write(file, [&](const Append& append) { append(std::as_bytes(std::span(contents))); });
}

}  // namespace grappe
