// Each read is followed by a check of the file's size and modification time.

#include "data/checked_file.h"

#include "base/error.h"
#include "base/hash.h"

namespace grappe {

ChangeCheckedFile::ChangeCheckedFile(Path path, std::optional<uint64_t> checksum, bool stays_open)
    : path_(std::move(path)), checksum_(checksum), stays_open_(stays_open) {
  File file(path_, File::Mode::read);
  stamp_ = file.stamp();
  size_ = stamp_.size;
  if (stays_open) file_.emplace(std::move(file));
}

void ChangeCheckedFile::read_at(int64_t offset, std::span<std::byte> out) const {
  const std::scoped_lock lock(mutex_);
  try {
    if (file_) return read_from(*file_, offset, out);
  } catch (const StorageFault&) {
    file_.reset();
  }
  File file(path_, File::Mode::read);
  read_from(file, offset, out);
  if (stays_open_) file_.emplace(std::move(file));
}

// A write changes the stamp before it changes the bytes, so the stamp is checked after the read.
void ChangeCheckedFile::read_from(const File& file, int64_t offset,
                                  std::span<std::byte> out) const {
  try {
    file.read_at(offset, out);
  } catch (const InputError&) {
    require_unchanged(file);
    throw;
  }
  require_unchanged(file);
}

void ChangeCheckedFile::require_unchanged(const File& file) const {
  constexpr double kRefreshSeconds = 0.1;
  const bool refreshes = since_refresh_.seconds() > kRefreshSeconds;
  if (refreshes) since_refresh_ = {};
  const FileStamp now = refreshes ? file.stamp() : file.cached_stamp();
  if (now == stamp_) return;
  if (!checksum_ || now.size != size_ || hash_of(file) != *checksum_) {
    reject("{} has changed while it was in use. {}", path_.string(),
           checksum_ ? "The same command makes it again, and resumes"
                     : "As long as it holds the same ids as before, the same command resumes");
  }
  stamp_ = now;
}

}  // namespace grappe
