#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/stopwatch.h"
#include "io/console.h"
#include "io/file.h"

namespace grappe {

// A file that a run reads for weeks. Each read is rejected unless the file is still as it was at
// first. It is opened again after an error, since a mount may have gone and come back.
class CheckedFile : public Readable {
 public:
  // With a checksum, the same bytes under another stamp are no change. A process may keep only so
  // many files open.
  CheckedFile(Path path, std::optional<uint64_t> checksum, bool stays_open);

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

  mutable std::mutex mutex_;  // guards the rest
  mutable std::optional<File> file_;
  mutable FileStamp stamp_;
  mutable Stopwatch since_asked_;  // the server of a network file system
};

}  // namespace grappe
