// Calls POSIX directly, retries interrupted calls, and maps errno to the exception types.
#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe {
namespace {

template <class Error>
class FileError : public Error, public StorageFault {  // NOLINT(misc-multiple-inheritance)
 public:
  FileError(const std::string& message, const Path& file) : Error(message), StorageFault{file} {}
};

bool locks_are_absent() { return errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP; }

FileStamp stamp_of(const File& file, int freshness) {
  struct statx status {};
  if (::statx(file.descriptor(), "", AT_EMPTY_PATH | freshness,
              STATX_TYPE | STATX_SIZE | STATX_MTIME, &status) != 0)
    raise_file_error("inspect", file.path());
  if (S_ISDIR(status.stx_mode)) raise_file_error("read", file.path(), EISDIR);
  return {static_cast<int64_t>(status.stx_size),
          status.stx_mtime.tv_sec * 1'000'000'000 + status.stx_mtime.tv_nsec};
}

// Some servers store a user's files under another id.
uid_t owner_of_new_files(const Path& folder) {
  AtomicFile sample(folder / "owner");
  struct stat status {};
  if (::fstat(sample.file().descriptor(), &status) != 0) raise_file_error("inspect", folder);
  return status.st_uid;
}

int open_flags(File::Mode mode) {
  switch (mode) {
    case File::Mode::read: return O_RDONLY;
    case File::Mode::replace: return O_RDWR | O_CREAT | O_TRUNC;
    case File::Mode::append: return O_RDWR | O_CREAT | O_APPEND;
    case File::Mode::update: return O_RDWR | O_CREAT;
  }
  return 0;
}

struct flock whole_file(File::Lock kind) {
  struct flock range {};
  range.l_type = kind == File::Lock::shared ? F_RDLCK : F_WRLCK;
  return range;
}

// A rename would replace a device or a pipe instead of writing to it.
Path replaceable(Path path) {
  std::error_code absent;
  if (std::filesystem::is_other(path, absent))
    reject("{} is a device or a pipe. Name a file", path.string());
  return path;
}

}  // namespace

bool is_storage_error(const std::exception& error) {
  return dynamic_cast<const StorageFault*>(&error) != nullptr ||
         dynamic_cast<const std::filesystem::filesystem_error*>(&error) != nullptr;
}

void raise_file_error(std::string_view action, const Path& path, int code) {
  const std::string message =
      fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(code));
  switch (code) {
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
    case EEXIST:
    case EROFS:
    case ELOOP:
    case ENAMETOOLONG: throw FileError<InputError>(message, path);
    case EACCES:
    case EPERM: throw FileError<DeniedError>(message, path);
    case ENOSPC:
    case EDQUOT: throw FileError<std::runtime_error>(message + ". Free some space", path);
    default: throw FileError<std::runtime_error>(message, path);
  }
}

File::File(Path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), open_flags(mode) | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) raise_file_error(mode == Mode::read ? "read" : "write", path_);
}

File File::in_memory(int64_t bytes) {
  File file("memory", ::memfd_create("grappe", MFD_CLOEXEC));
  // Allocating the pages up front makes a lack of memory an error here, and not a page fault later.
  if (file.descriptor_ < 0 || (bytes > 0 && ::fallocate(file.descriptor_, 0, 0, bytes) != 0)) {
    fail("out of memory: the system refused {} ({})", format_bytes(bytes),
         std::generic_category().message(errno));
  }
  return file;
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

FileStamp File::stamp() const { return stamp_of(*this, AT_STATX_FORCE_SYNC); }

FileStamp File::cached_stamp() const { return stamp_of(*this, AT_STATX_SYNC_AS_STAT); }

void File::read_at(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) raise_file_error("read", path_);
    if (count == 0) reject("{} is truncated: it ends at byte {}", path_.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
}

std::string Readable::read_text_at(int64_t offset, int64_t size) const {
  std::string text(size, '\0');
  read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void Readable::read_chunks(int64_t bytes,
                           const std::function<void(std::span<const std::byte>)>& take) const {
  std::vector<std::byte> buffer(std::min<int64_t>(bytes, 1 << 20));
  for (int64_t offset = 0; offset < bytes; offset += std::ssize(buffer)) {
    const std::span chunk(buffer.data(), std::min(std::ssize(buffer), bytes - offset));
    read_at(offset, chunk);
    take(chunk);
  }
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) raise_file_error("write", path_);
    bytes = bytes.subspan(count);
  }
}

void File::write_at(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) raise_file_error("write", path_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::rewind() {
  if (::lseek(descriptor_, 0, SEEK_SET) != 0) raise_file_error("seek in", path_);
}

void File::truncate(int64_t size) {
  if (::ftruncate(descriptor_, size) != 0) raise_file_error("truncate", path_);
}

void File::flush() const {
  if (::close(::dup(descriptor_)) != 0) raise_file_error("write", path_);
}

void File::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) raise_file_error("write", path_);
}

bool File::try_lock(Lock kind, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const struct flock range = whole_file(kind);
  while (::fcntl(descriptor_, F_OFD_SETLK, &range) != 0 && !locks_are_absent()) {
    if (errno != EAGAIN && errno != EACCES && errno != EINTR) raise_file_error("lock", path_);
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

void File::lock() {
  const struct flock range = whole_file(Lock::exclusive);
  while (::fcntl(descriptor_, F_OFD_SETLKW, &range) != 0 && !locks_are_absent()) {
    if (errno != EINTR) raise_file_error("lock", path_);
  }
}

void File::lock_by_flock() {
  while (::flock(descriptor_, LOCK_EX) != 0 && !locks_are_absent()) {
    if (errno != EINTR) raise_file_error("lock", path_);
  }
}

bool File::is_locked_elsewhere() const {
  struct flock range = whole_file(Lock::exclusive);
  if (::fcntl(descriptor_, F_OFD_GETLK, &range) == 0) return range.l_type != F_UNLCK;
  if (!locks_are_absent()) raise_file_error("inspect", path_);
  return false;
}

AtomicFile::AtomicFile(Path path)
    : path_(replaceable(std::move(path))), file_(partial_name(path_), File::Mode::replace) {}

AtomicFile::~AtomicFile() { ::unlink(file_.path().c_str()); }

void AtomicFile::commit() {
  file_.sync();
  rename_durably(file_.path(), path_);
}

MappedFile::MappedFile(const Path& path) {
  const File file(path, File::Mode::read);
  size_ = file.size();
  if (size_ == 0) return;
  address_ = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address_ == MAP_FAILED) raise_file_error("map", path);
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : address_(std::exchange(other.address_, nullptr)), size_(std::exchange(other.size_, 0)) {}

MappedFile::~MappedFile() {
  if (address_ != nullptr) ::munmap(address_, size_);
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "grappe-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) raise_file_error("create", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

// A folder's listing is fresh even when a lookup is cached. So if the listing has the path, this
// waits for the cached lookup to expire, which on NFS takes a minute at most.
bool is_there(const Path& path) {
  constexpr int kMaxAttempts = 700;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    if (std::filesystem::exists(std::filesystem::symlink_status(path))) return true;
    if (std::ranges::count(entries_of(path.parent_path()), path) == 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

std::string read_file(const Path& path, int64_t max_bytes) {
  const File file(path, File::Mode::read);
  const int64_t size = file.size();
  if (size > max_bytes) {
    reject("{} is {}, over the limit of {} for such a file. Is it the right one?", path.string(),
           format_bytes(size), format_bytes(max_bytes));
  }
  return file.read_text_at(0, size);
}

void write_file_atomically(const Path& path, std::string_view contents) {
  AtomicFile out(path);
  out.file().write(contents);
  out.commit();
}

Path partial_name(const Path& path) {
  return fmt::format("{}.{}.partial", path.string(), random_hex(4));
}

std::vector<Path> partial_files(const Path& path) {
  std::vector<Path> found = entries_of(path.parent_path());
  std::erase_if(found, [&](const Path& entry) {
    return entry.extension() != ".partial" || entry.stem().stem() != path.filename();
  });
  return found;
}

void remove_partial_files(const Path& path) {
  std::error_code ignored;
  for (const Path& partial : partial_files(path)) std::filesystem::remove(partial, ignored);
}

void make_folders(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) raise_file_error("create the folder", path, error.value());
}

void make_folder(const Path& path) {
  if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST)
    raise_file_error("create the folder", path);
}

void make_private_folder(const Path& path) {
  make_folders(std::filesystem::absolute(path).parent_path());
  struct stat status {};
  if ((::mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      ::lstat(path.c_str(), &status) != 0)
    raise_file_error("create the folder", path);
  // Whoever owns a link can point it elsewhere later.
  if (S_ISLNK(status.st_mode) &&
      (status.st_uid != ::geteuid() || ::stat(path.c_str(), &status) != 0))
    reject("{} is a link that is another user's, or leads nowhere", path.string());
  if (status.st_uid != ::geteuid() && status.st_uid != owner_of_new_files(path))
    reject("{} belongs to the user with the id {}", path.string(), status.st_uid);
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0 && ::chmod(path.c_str(), S_IRWXU) != 0)
    raise_file_error("protect", path);
}

void rename_durably(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) raise_file_error("write", to);
  sync_path(to.has_parent_path() ? to.parent_path() : ".");
}

void sync_path(const Path& path) { File(path, File::Mode::read).sync(); }

uint64_t hash_of(const Readable& file) {
  Hasher hasher;
  file.read_chunks(file.size(), [&](std::span<const std::byte> chunk) { hasher.add(chunk); });
  return hasher.digest();
}

}  // namespace grappe
