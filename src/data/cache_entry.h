// Reads and writes one entry of the token cache: NAME.ids, and NAME.json with its checksum. Each
// writer fills its own file and renames it when complete, so no file changes under a reader and
// correctness needs no lock. NAME.progress records how far the last writer got, so that the next
// one can copy its ids and resume.
#pragma once

#include "base/hash.h"
#include "base/stopwatch.h"
#include "data/preparation.h"
#include "io/console.h"

namespace grappe {

struct CachedIds {
  Path path{};    // a file of raw ids, with no header
  int width = 4;  // bytes per id
  int64_t bytes = 0;
  uint64_t checksum = 0;
  RecordStats tally{};
  std::vector<int64_t> file_sizes{};  // the number of ids from each input file
};

// Returns nullopt if the entry is missing or damaged. `entry` has no extension.
std::optional<CachedIds> read_cache_entry(const Path& entry);

class CacheEntryWriter {
 public:
  CacheEntryWriter(Path entry, int width, size_t files);

  // The position at which to resume reading the input, and the number of ids written so far.
  InputPosition position() const { return position_; }
  int64_t size() const { return ids_.bytes / ids_.width; }

  void add(const EncodedPart& part);
  // add() also calls this every few seconds.
  void save_progress();
  CachedIds finish();

 private:
  void resume_from_progress();
  void append(std::span<const std::byte> bytes);

  Path entry_;
  File file_;
  CachedIds ids_;
  InputPosition position_;
  Hasher hasher_;
  Stopwatch since_progress_;
  std::optional<std::pair<Path, uintmax_t>> copied_;  // the file that it resumed from, and its size
};

}  // namespace grappe
