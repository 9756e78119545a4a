// Fences a run directory, so that processes of an earlier generation (membership epoch) cannot
// write to it.
#pragma once

#include <optional>

#include "io/file.h"

namespace grappe {

// Generation N's right to write to a run directory is the folder generation/N/N. Every write is
// staged there, so the file system itself refuses a stale writer, however long ago that writer last
// checked. A later generation takes the fence by renaming generation/N. It then removes the inner
// folder, because an NFS client can still reach a renamed folder that it has already looked up.
class WriteFence {
 public:
  WriteFence(const Path& run_directory, int64_t generation)
      : root_(run_directory / "generation"), generation_(generation) {}

  int64_t generation() const { return generation_; }
  // The next generation inherits the contents of this folder.
  Path folder() const { return root_ / std::to_string(generation_); }
  Path staging() const { return folder() / std::to_string(generation_); }
  // The generation that currently holds the fence, or 0.
  int64_t holder() const;
  // Throws unless this generation can still write. The check bypasses client caches.
  void check() const;

  // Takes the fence and returns its previous holder. Returns nullopt if this generation or a later
  // one already holds it.
  std::optional<int64_t> take() const;
  // Must follow take(), and may be repeated. Earlier generations are shut out only after this.
  void secure() const;

  // Atomically replaces a file of the run directory. The change may not survive a power cut.
  void write(const Path& path, std::string_view contents) const;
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
