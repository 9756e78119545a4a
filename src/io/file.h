// File I/O with errors that name the path: open files, locks, atomic writes, memory maps and
// folders. It allows for the caching of network file systems.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "base/interface.h"

namespace grappe {

using Path = std::filesystem::path;

// Tags an exception as a file system error. A command treats it as bad input or a failure, but a
// live run waits and retries.
struct StorageFault {
  Path path;
};
bool is_storage_error(const std::exception& error);
// Throws an exception that is tagged as a StorageFault.
[[noreturn]] void raise_file_error(std::string_view action, const Path& path, int code = errno);

// The metadata that changes when a file's contents do.
struct FileStamp {
  int64_t size = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// Bytes that any thread can read at any offset.
class Readable : public Interface<Readable> {
 public:
  virtual std::string name() const = 0;
  virtual int64_t size() const = 0;
  virtual void read_at(int64_t offset, std::span<std::byte> out) const = 0;
  std::string read_text_at(int64_t offset, int64_t size) const;
  // Passes the first `bytes` bytes to `take`, chunk by chunk and in order.
  void read_chunks(int64_t bytes,
                   const std::function<void(std::span<const std::byte>)>& take) const;
};

uint64_t hash_of(const Readable& file);

// An open file. Errors name the path, and those that the user must fix are InputErrors.
class File : public Readable {
 public:
  enum class Mode { read, replace, append, update };  // `update` keeps the existing contents
  enum class Lock { shared, exclusive };

  File(Path path, Mode mode);
  // Takes ownership of the descriptor.
  File(Path label, int descriptor) : path_(std::move(label)), descriptor_(descriptor) {}
  // An anonymous file in memory. It is freed when its last descriptor closes.
  static File in_memory(int64_t bytes);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File() override;

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  std::string name() const override { return path_; }
  // On a network file system, size() and stamp() ask the server and bypass the client's cache.
  int64_t size() const override { return stamp().size; }
  FileStamp stamp() const;
  FileStamp cached_stamp() const;

  void read_at(int64_t offset, std::span<std::byte> out) const override;
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void rewind();
  void truncate(int64_t size);
  // Sends buffered writes to the server of a network file system, which may report errors only
  // then.
  void flush() const;
  void sync() const;

  // A lock lasts until this file and its copies in forked children are closed. A second lock
  // replaces the first. On a file system without locks every request succeeds, so use locks only to
  // save work or to fail early, never for correctness.
  bool try_lock(Lock kind, std::chrono::milliseconds timeout);
  void lock();
  // Uses flock(), as Python's filelock does. The fcntl() locks above would not exclude that.
  void lock_by_flock();
  bool is_locked_elsewhere() const;

 private:
  Path path_;
  int descriptor_;
};

// A file that appears under its name only when it is complete and on disk.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  File& file() { return file_; }
  void commit();

 private:
  Path path_;
  File file_;
};

class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  std::string_view text() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

// A new private folder in the system's temporary folder. The destructor removes it and its
// contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

// Whether the path exists, even if another machine has just created it and this one has cached its
// absence.
bool is_there(const Path& path);
std::string read_file(const Path& path, int64_t max_bytes);
void write_file_atomically(const Path& path, std::string_view contents);
// Returns a unique temporary name beside `path`, as AtomicFile uses.
Path partial_name(const Path& path);
// Lists the existing files with such names.
std::vector<Path> partial_files(const Path& path);
// Removes the partial files that killed writers left. A writer that is still active will fail.
void remove_partial_files(const Path& path);
void make_folders(const Path& path);
// The parent must exist, so that a folder whose mount is missing is not created again.
void make_folder(const Path& path);
// Creates a folder that only this user can enter, and its parents. Throws InputError if the folder
// belongs to another user.
void make_private_folder(const Path& path);
// Renames, and makes the new name survive a power cut.
void rename_durably(const Path& from, const Path& to);
void sync_path(const Path& path);

}  // namespace grappe
