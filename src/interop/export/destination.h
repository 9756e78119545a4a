// Keeps exports from replacing what is not theirs, and from writing over each other.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"

namespace grappe {

struct ExportDestination {
  Path path;
  std::string run_id{};  // written into the export, so that its run can replace it
  bool replaces_any_export = false;

  [[noreturn]] void reject_foreign_export() const;
};

// Blocks until no other export holds the lock, and removes the lock file on release.
class ExportLock {
 public:
  explicit ExportLock(Path path);
  ExportLock(const ExportLock&) = delete;
  ExportLock& operator=(const ExportLock&) = delete;
  ~ExportLock();

 private:
  Path path_;
  std::optional<File> file_;
};

}  // namespace grappe
