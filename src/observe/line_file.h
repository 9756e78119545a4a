#pragma once

#include <memory>
#include <mutex>

#include "base/backoff.h"
#include "io/file.h"

namespace grappe {

// One write. What a full disk has taken of it is cut off again.
void append_lines(File& file, std::string_view lines);

// A file that grows by whole lines. Those that it cannot take wait in memory, and it is opened anew
// for them. Any thread may call.
class LineFile {
 public:
  // A network file system may take lines and lose them, and say so only at a sync. A sole writer
  // keeps its lines until then, and writes again those that are missing.
  enum class Writers { one, several };

  // `check` throws where the file may not be written now. So does this.
  LineFile(Path path, Writers writers, std::function<void()> check);

  // Before any line is added, or for reading.
  File& file() { return *file_; }

  // These two never throw. The second tries at once, and returns whether no line waits.
  void add(std::string_view line);
  bool flush();
  void sync();

  int64_t waiting_lines() const;
  // Empty while all is well.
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
  std::string kept_;
  size_t written_ = 0;                 // of kept_
  std::optional<int64_t> kept_begin_;  // in the file of a sole writer
  std::string problem_;
  Backoff backoff_{8};
};

}  // namespace grappe
