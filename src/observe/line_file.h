// An append-only file of lines that tolerates storage outages.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "base/backoff.h"
#include "io/file.h"

namespace grappe {

// Appends with a single write. If that fails partway, as on a full disk, the part is truncated
// away.
void append_lines(File& file, std::string_view lines);

// Lines that cannot be written are buffered in memory, and the file is reopened to retry them. It
// is thread-safe.
class LineFile {
 public:
  // A network file system may accept lines, lose them, and report that only at a sync. So a sole
  // writer buffers its lines until a sync, and rewrites any that are missing.
  enum class Writers { one, several };

  // `check` throws whenever the file must not be written. The constructor passes that on.
  LineFile(Path path, Writers writers, std::function<void()> check);

  // Use this only for reading, or before any line is added.
  File& file() { return *file_; }

  // add() and flush() never throw. flush() ignores the backoff, and returns whether all is written.
  void add(std::string_view line);
  bool flush();
  void sync();

  int64_t waiting_lines() const;
  // The last error, or "" while writes succeed.
  std::string problem() const;

 private:
  void open();
  void write_waiting();
  void on_failure(const std::exception& error);

  Path path_;
  Writers writers_;
  std::function<void()> check_;

  mutable std::mutex mutex_;  // guards the rest
  std::shared_ptr<File> file_;
  std::string buffer_;
  size_t written_bytes_ = 0;              // how much of buffer_ has been written
  std::optional<int64_t> buffer_offset_;  // the file offset of buffer_, for a sole writer
  std::string problem_;
  Backoff backoff_{8};
};

}  // namespace grappe
