// Relies on atomic renames and not on locks, which a shared file system may lack.
#include "io/file_fence.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {

void FileFence::check() const {
  if (::utimensat(AT_FDCWD, staging().c_str(), nullptr, 0) != 0)
    raise_file_error("write to", staging());
}

int64_t FileFence::holder() const {
  int64_t newest = 0;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(root_, absent))
    newest = std::max(newest, parse_integer(entry.path().filename().string()).value_or(0));
  return newest;
}

std::optional<int64_t> FileFence::take() const {
  for (int attempt = 0;; ++attempt) {
    const int64_t before = holder();
    if (before >= generation_) return std::nullopt;
    std::error_code error;
    if (before > 0) {
      std::filesystem::rename(root_ / std::to_string(before), folder(), error);
    } else {
      // A rename replaces only an empty folder, so if two generations race to be first, one fails.
      const Path draft = Path(root_) += "." + random_hex(4);
      make_folder(draft);
      make_folder(draft / std::to_string(generation_));
      std::filesystem::rename(draft, root_, error);
      std::filesystem::remove_all(draft);
    }
    if (!error) return before;
    if (attempt == 10) raise_file_error("write", folder(), error.value());
  }
}

void FileFence::secure() const {
  for (const auto& entry : std::filesystem::directory_iterator(folder())) {
    const Path& path = entry.path();
    if (path.extension() == ".partial") move_to_trash(path);
    if (!parse_integer(path.filename().string()) || path == staging()) continue;
    for (const Path& left : entries_of(path)) move_to_trash(left);
    if (::rmdir(path.c_str()) != 0 && errno != ENOENT) raise_file_error("remove", path);
  }
  empty_trash();
  make_folder(staging());
}

void FileFence::write(const Location& file, const WriteContents& write) const {
  const Path& path = file.path();
  const Path draft = staging() / path.filename();
  File out(draft, File::Mode::replace);
  write([&](std::span<const std::byte> bytes) { out.write(bytes); });
  out.flush();
  if (::rename(draft.c_str(), path.c_str()) != 0) raise_file_error("write", path);
}

void FileFence::detach_writers(const Path& path) const {
  if (!std::filesystem::exists(path)) return;
  const File old(path, File::Mode::read);
  AtomicFile copy(staging() / path.filename());
  std::filesystem::permissions(copy.file().path(), std::filesystem::status(path).permissions());
  old.read_chunks(old.size(), [&](std::span<const std::byte> bytes) { copy.file().write(bytes); });
  copy.commit();
  rename_durably(staging() / path.filename(), path);
}

void FileFence::discard(const Path& path) const {
  const Path staged = partial_name(staging() / path.filename());
  rename_durably(path, staged);
  move_to_trash(staged);
  empty_trash();
}

void FileFence::move_to_trash(const Path& path) const {
  const Path trash = folder() / (random_hex(4) + ".trash");
  if (::rename(path.c_str(), trash.c_str()) != 0 && errno != ENOENT)
    raise_file_error("remove", path);
}

// Deletes file by file, so that one that is still open does not keep the others on disk.
void FileFence::empty_trash() const {
  std::error_code still_open;
  for (const Path& trash : entries_of(folder())) {
    if (trash.extension() != ".trash") continue;
    for (const Path& part : entries_of(trash)) std::filesystem::remove_all(part, still_open);
    std::filesystem::remove(trash, still_open);
  }
}

}  // namespace grappe
