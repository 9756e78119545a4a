#pragma once

#include "base/hash.h"
#include "base/stopwatch.h"
#include "data/preparation.h"
#include "io/console.h"

// An entry of the token cache is NAME.ids, and NAME.json with its checksum. Each writer fills a
// file of its own, and renames it when it is whole. So no file changes under a reader, and writers
// need no lock to be right. NAME.progress says how far the last one came, for the next to copy.

namespace grappe {

struct CachedIds {
  Path path{};  // of bare ids
  int width = 4;
  int64_t bytes = 0;
  uint64_t checksum = 0;
  Tally tally{};
  std::vector<int64_t> file_sizes{};  // in ids
};

// Nothing where it is missing or damaged. `entry` has no extension.
std::optional<CachedIds> read_cache_entry(const Path& entry);

class CacheEntryWriter {
 public:
  CacheEntryWriter(Path entry, int width, size_t files);

  // Where the input is to be read from, and the ids so far.
  Bookmark bookmark() const { return bookmark_; }
  int64_t size() const { return ids_.bytes / ids_.width; }

  void add(const EncodedPart& part);
  // It does so itself every few seconds.
  void save_progress();
  CachedIds finish();

 private:
  void take_over_progress();
  void append(std::span<const std::byte> bytes);

  Path entry_;
  File file_;
  CachedIds ids_;
  Bookmark bookmark_;
  Hasher hasher_;
  Stopwatch since_progress_;
  std::optional<std::pair<Path, uintmax_t>> copied_;  // the file that it took over, and its size
};

}  // namespace grappe
