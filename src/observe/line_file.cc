// After an error, it compares the file with its buffer and resumes after the last intact line.
#include "observe/line_file.h"

#include <unistd.h>

#include <tuple>

namespace grappe {

void append_lines(File& file, std::string_view lines) {
  const int64_t size = file.cached_stamp().size;
  try {
    file.write(lines);
  } catch (const StorageFault&) {
    if (file.size() > size) std::ignore = ::ftruncate(file.descriptor(), size);
    throw;
  }
}

LineFile::LineFile(Path path, Writers writers, std::function<void()> check)
    : path_(std::move(path)), writers_(writers), check_(std::move(check)) {
  open();
}

// The first check avoids creating a file under a missing mount. The second catches a later
// generation that has replaced the file in the meantime.
void LineFile::open() {
  check_();
  auto file = std::make_shared<File>(path_, File::Mode::append);
  check_();
  if (buffer_offset_) {
    const int64_t size = file->size();
    buffer_offset_ = std::min(*buffer_offset_, size);
    const std::string stored = file->read_text_at(*buffer_offset_, size - *buffer_offset_);
    const std::string_view common_prefix(stored.begin(),
                                         std::ranges::mismatch(stored, buffer_).in1);
    written_bytes_ = common_prefix.rfind('\n') + 1;
    if (written_bytes_ < stored.size())
      file->truncate(*buffer_offset_ + static_cast<int64_t>(written_bytes_));
  }
  file_ = std::move(file);
}

void LineFile::write_waiting() {
  if (!problem_.empty()) open();
  if (writers_ == Writers::one && !buffer_offset_) buffer_offset_ = file_->size();
  append_lines(*file_, std::string_view(buffer_).substr(written_bytes_));
  if (!problem_.empty()) file_->flush();
  if (writers_ == Writers::several) buffer_.clear();
  written_bytes_ = buffer_.size();
  problem_.clear();
  backoff_.on_success();
}

void LineFile::on_failure(const std::exception& error) {
  problem_ = error.what();
  backoff_.on_failure();
}

void LineFile::add(std::string_view line) {
  std::unique_lock lock(mutex_);
  buffer_ += line;
  if (!backoff_.is_due()) return;
  lock.unlock();
  flush();
}

bool LineFile::flush() {
  const std::scoped_lock lock(mutex_);
  try {
    if (written_bytes_ < buffer_.size() || !problem_.empty()) write_waiting();
  } catch (const std::exception& error) {
    on_failure(error);
  }
  return problem_.empty();
}

void LineFile::sync() {
  std::unique_lock lock(mutex_);
  try {
    if (written_bytes_ < buffer_.size() || !problem_.empty()) write_waiting();
    const std::shared_ptr<File> file = file_;
    const int64_t end = buffer_offset_.value_or(0) + std::ssize(buffer_);
    lock.unlock();  // so that training can add lines during the sync
    file->sync();
    lock.lock();
    if (file != file_ || !problem_.empty() || end <= buffer_offset_.value_or(end)) return;
    const size_t synced = end - *buffer_offset_;
    *buffer_offset_ = end;
    buffer_.erase(0, synced);
    written_bytes_ -= synced;
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    on_failure(error);
    throw;
  }
}

int64_t LineFile::waiting_lines() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(std::string_view(buffer_).substr(written_bytes_), '\n');
}

std::string LineFile::problem() const {
  const std::scoped_lock lock(mutex_);
  return problem_;
}

}  // namespace grappe
