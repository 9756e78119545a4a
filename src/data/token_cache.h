#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/preparation.h"

namespace grappe {

// $GRAPPE_CACHE, or grappe/ in the user's cache folder.
Path cache_folder();

// Changes whenever the file is written or replaced.
std::string file_stamp(const Path& file);

struct CachedIds {
  Path path;  // of bare ids
  int width = 4;
  Tally tally{};
  std::vector<int64_t> file_sizes{};  // in ids
};

struct CacheOptions {
  Path shared_folder{};               // where to make what cache_folder() lacks; empty: there
  int64_t entry_bytes = 256'000'000;  // of the files, after which a new entry begins
};

// The files' ids in order, made now if need be. Processes that ask at once share the work, and one
// that is cut short leaves what it has done to the next.
std::vector<CachedIds> cached_ids(std::span<const RecordFile> files, const TextEncoding& encoding,
                                  const EncodingRules& rules, const CacheOptions& options);

}  // namespace grappe
