// Tokenizes data files once, and keeps their ids in a cache on disk.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/cache_entry.h"

namespace grappe {

struct CacheOptions {
  // Where entries that cache_folder() lacks are made. If empty, they are made in cache_folder().
  Path shared_folder{};
  int64_t entry_bytes = 256'000'000;  // input bytes after which a new entry begins
};

// Returns the files' ids in order, and tokenizes what is not cached. Concurrent processes share the
// work, and one that is interrupted leaves its progress for the next.
std::vector<CachedIds> cached_ids(std::span<const RecordFile> files, const TokenizerSetup& encoding,
                                  const EncodingRules& rules, const CacheOptions& options);

}  // namespace grappe
