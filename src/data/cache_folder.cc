// A file's stamp is its canonical path, size, modification time and status change time. An
// object has an ETag for that.

#include "data/cache_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "io/system.h"

namespace grappe {

Path cache_folder() {
  const std::string chosen = environment("GRAPPE_CACHE");
  return chosen.empty() ? user_cache_folder() / "grappe" : Path(chosen);
}

Path private_folder_path(const Path& parent, std::string_view name) {
  return parent / fmt::format("{}-{}", name, ::geteuid());
}

Path private_folder(const Path& parent, std::string_view name) {
  Path folder = private_folder_path(parent, name);
  make_private_folder(folder);
  return folder;
}

std::string file_stamp(const Location& location) {
  const Path& file = location.path();
  if (location.is_in_bucket())
    return fmt::format("{} {}", file.string(), location.info().value_or(FileInfo()).etag);
  struct stat status {};
  if (::fstat(File(file, File::Mode::read).descriptor(), &status) != 0)
    fail("cannot inspect {}", file.string());
  return fmt::format("{} {} {}.{} {}.{}", std::filesystem::canonical(file).string(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

}  // namespace grappe
