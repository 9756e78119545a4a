#pragma once

#include <optional>

#include "io/file.h"

namespace grappe {

// One generation's right to write to a run directory: the folder generation/N/N. Whatever is
// written passes through it, so the file system itself refuses a stale writer, however long it has
// slept since it last checked. A later generation takes the right by renaming generation/N. Then it
// removes the inner folder, since an NFS client still reaches a renamed one that it has looked up.
class Fence {
 public:
  Fence(const Path& run_directory, int64_t generation)
      : root_(run_directory / "generation"), generation_(generation) {}

  int64_t generation() const { return generation_; }
  // What is in this one passes to the next generation.
  Path folder() const { return root_ / std::to_string(generation_); }
  Path staging() const { return folder() / std::to_string(generation_); }
  // The generation that holds it now, or 0.
  int64_t holder() const;
  // Throws unless it can write now. No cache answers this.
  void check() const;

  // Returns the one that held it before; nothing where that is no earlier than this.
  std::optional<int64_t> take() const;
  // Must follow, and may be repeated. Only then are earlier generations shut out.
  void secure() const;

  // Replaces a file of the run directory in one step. It may not survive a power cut.
  void write(const Path& path, std::string_view contents) const;
  // Puts a copy in the file's place. Whoever has the old one open, writes to nothing.
  void detach_writers(const Path& path) const;
  // Takes its name away at once. What cannot be removed yet, as NFS cannot an open file, goes with
  // a later call.
  void discard(const Path& path) const;

 private:
  void move_to_trash(const Path& path) const;
  void empty_trash() const;

  Path root_;
  int64_t generation_;
};

}  // namespace grappe
