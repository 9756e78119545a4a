// The lock is held on a file, which its holder removes when it is done.
#include "interop/export/destination.h"

#include <sys/stat.h>

#include "base/error.h"
#include "io/console.h"

namespace grappe {

void ExportDestination::reject_foreign_export() const {
  reject(
      "{} holds a model that this run did not export. Give another name, or --force to replace it",
      path.string());
}

ExportLock::ExportLock(Path path) : path_(std::move(path)) {
  struct stat held {};
  struct stat named {};
  // The previous holder removes the file, and a lock on a removed file excludes nobody. So retry
  // until the locked file is the one at the path.
  do {
    file_.emplace(path_, File::Mode::append);
    if (!file_->try_lock(File::Lock::exclusive, {})) {
      note("waiting for another export to {}", path_.parent_path().string());
      file_->lock();
    }
  } while (::fstat(file_->descriptor(), &held) != 0 || ::stat(path_.c_str(), &named) != 0 ||
           held.st_ino != named.st_ino);
}

ExportLock::~ExportLock() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

}  // namespace grappe
