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

// Checked before, so that none is made where a mount was; and after, since a later generation puts
// another file in this one's place.
void LineFile::open() {
  check_();
  auto file = std::make_shared<File>(path_, File::Mode::append);
  check_();
  if (kept_begin_) {
    const int64_t size = file->size();
    kept_begin_ = std::min(*kept_begin_, size);
    const std::string stored = file->read_text_at(*kept_begin_, size - *kept_begin_);
    const std::string_view same(stored.begin(), std::ranges::mismatch(stored, kept_).in1);
    written_ = same.rfind('\n') + 1;
    if (written_ < stored.size()) file->truncate(*kept_begin_ + static_cast<int64_t>(written_));
  }
  file_ = std::move(file);
}

void LineFile::write_waiting() {
  if (!problem_.empty()) open();
  if (writers_ == Writers::one && !kept_begin_) kept_begin_ = file_->size();
  append_lines(*file_, std::string_view(kept_).substr(written_));
  if (!problem_.empty()) file_->flush();
  if (writers_ == Writers::several) kept_.clear();
  written_ = kept_.size();
  problem_.clear();
  backoff_.on_success();
}

void LineFile::on_failure(const std::exception& error) {
  problem_ = error.what();
  backoff_.on_failure();
}

void LineFile::add(std::string_view line) {
  std::unique_lock lock(mutex_);
  kept_ += line;
  if (!backoff_.is_due()) return;
  lock.unlock();
  flush();
}

bool LineFile::flush() {
  const std::scoped_lock lock(mutex_);
  try {
    if (written_ < kept_.size() || !problem_.empty()) write_waiting();
  } catch (const std::exception& error) {
    on_failure(error);
  }
  return problem_.empty();
}

void LineFile::sync() {
  std::unique_lock lock(mutex_);
  try {
    if (written_ < kept_.size() || !problem_.empty()) write_waiting();
    const std::shared_ptr<File> file = file_;
    const int64_t end = kept_begin_.value_or(0) + std::ssize(kept_);
    lock.unlock();  // steps go on meanwhile
    file->sync();
    lock.lock();
    if (file != file_ || !problem_.empty() || end <= kept_begin_.value_or(end)) return;
    const size_t synced = end - std::exchange(*kept_begin_, end);
    kept_.erase(0, synced);
    written_ -= synced;
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    on_failure(error);
    throw;
  }
}

int64_t LineFile::waiting_lines() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(std::string_view(kept_).substr(written_), '\n');
}

std::string LineFile::problem() const {
  const std::scoped_lock lock(mutex_);
  return problem_;
}

}  // namespace grappe
