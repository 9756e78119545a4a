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

// Marks what a file system has refused. To a command that is bad input or a failure, but a live run
// waits and tries again.
struct StorageFault {
  Path path;
};
bool is_storage_error(const std::exception& error);
// Throws an error with that mark.
[[noreturn]] void raise_file_error(std::string_view action, const Path& path, int code = errno);

// What changes when a file's bytes do.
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
  // The first `bytes`, in order.
  void read_chunks(int64_t bytes,
                   const std::function<void(std::span<const std::byte>)>& take) const;
};

uint64_t hash_of(const Readable& file);

// An open file. Errors name the path; those that the user must mend are InputErrors.
class File : public Readable {
 public:
  enum class Mode { read, replace, append, update };  // the last keeps what is there
  enum class Lock { shared, exclusive };

  File(Path path, Mode mode);
  // Takes over the descriptor.
  File(Path label, int descriptor) : path_(std::move(label)), descriptor_(descriptor) {}
  // Has no name in any folder, and is gone with its last descriptor.
  static File in_memory(int64_t bytes);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File() override;

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  std::string name() const override { return path_; }
  // These two ask the server of a network file system, and not its client's cache.
  int64_t size() const override { return stamp().size; }
  FileStamp stamp() const;
  FileStamp cached_stamp() const;

  void read_at(int64_t offset, std::span<std::byte> out) const override;
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void rewind();
  void truncate(int64_t size);
  // Sends what was written to the server of a network file system, which only then may refuse it.
  void flush() const;
  void sync() const;

  // A lock lasts until this file, and its copies in forked children, are closed. A second takes the
  // place of the first. Where the file system has no locks, all are granted, so one may only save
  // work or give an early refusal.
  bool try_lock(Lock kind, std::chrono::milliseconds timeout);
  void lock();
  void lock_by_flock();  // as Python's filelock does, which the other kind would not exclude
  bool is_locked_elsewhere() const;

 private:
  Path path_;
  int descriptor_;
};

// A file that appears under its name only when it is whole and on disk.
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

// A new private folder under the system's temporary one, removed with its contents.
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

// Also where this machine remembers it as absent, and another has just made it.
bool is_there(const Path& path);
std::string read_file(const Path& path, int64_t max_bytes);
void write_file_atomically(const Path& path, std::string_view contents);
// A new name beside `path` for one writer alone, as an AtomicFile has; and those that are there.
Path partial_name(const Path& path);
std::vector<Path> partial_files(const Path& path);
// Removes what killed writers left. One that is still at work will fail.
void remove_partial_files(const Path& path);
void make_folders(const Path& path);
// Its parent must be there: a folder that is away is not made anew.
void make_folder(const Path& path);
// One that only this user can enter, with its parents. Rejects one that is another user's.
void make_private_folder(const Path& path);
// Renames, and makes the new name survive a power cut.
void rename_durably(const Path& from, const Path& to);
void sync_path(const Path& path);

}  // namespace grappe
