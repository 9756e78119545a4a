// Reads a data file that a run uses for weeks, and detects any change to it in that time.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/stopwatch.h"
#include "io/console.h"
#include "io/file.h"

namespace grappe {

// A read fails unless the file is unchanged since it was first opened. The file is reopened after
// an error, since its mount may have gone and come back.
class ChangeCheckedFile : public Readable {
 public:
  // With a checksum, a file with a new stamp but the same bytes counts as unchanged. Unless it
  // `stays_open`, each read reopens the file, since a process may keep only so many files open.
  ChangeCheckedFile(Path path, std::optional<uint64_t> checksum, bool stays_open);

  std::string name() const override { return path_; }
  int64_t size() const override { return size_; }
  void read_at(int64_t offset, std::span<std::byte> out) const override;

 private:
  void read_from(const File& file, int64_t offset, std::span<std::byte> out) const;
  void require_unchanged(const File& file) const;

  Path path_;
  std::optional<uint64_t> checksum_;
  bool stays_open_;
  int64_t size_;

  mutable std::mutex mutex_;  // guards the members below
  mutable std::optional<File> file_;
  mutable FileStamp stamp_;
  mutable Stopwatch since_refresh_;  // since the stamp was last fetched from the file server
};

}  // namespace grappe
