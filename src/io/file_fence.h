// The WriteFence of a run directory on a file system.
#pragma once

#include <optional>

#include "io/location.h"

namespace grappe {

// Generation N's right to write to a run directory is the folder generation/N/N. Every write is
// staged there, so the file system itself refuses a stale writer, however long ago that writer last
// checked. A later generation takes the fence by renaming generation/N. It then removes the inner
// folder, because an NFS client can still reach a renamed folder that it has already looked up.
class FileFence {
 public:
  FileFence(const Path& run_directory, int64_t generation)
      : root_(run_directory / "generation"), generation_(generation) {}

  int64_t generation() const { return generation_; }
  Path folder() const { return root_ / std::to_string(generation_); }
  Path staging() const { return folder() / std::to_string(generation_); }
  int64_t holder() const;
  // It bypasses client caches.
  void check() const;
  std::optional<int64_t> take() const;
  void secure() const;
  void write(const Location& file, const WriteContents& write) const;

  // Replaces the file with a copy, so that writes through existing descriptors have no effect.
  void detach_writers(const Path& path) const;
  // Removes the name at once. Data that cannot be deleted yet, such as an open file on NFS, is
  // deleted by a later call.
  void discard(const Path& path) const;

 private:
  void move_to_trash(const Path& path) const;
  void empty_trash() const;

  Path root_;
  int64_t generation_;
};

}  // namespace grappe
