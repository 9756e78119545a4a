#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/cache_entry.h"

namespace grappe {

struct CacheOptions {
  Path shared_folder{};               // in which to make what cache_folder() lacks; empty: there
  int64_t entry_bytes = 256'000'000;  // of the files, after which a new entry begins
};

// The files' ids in order, made now if need be. Processes that ask at once share the work, and one
// that is cut short leaves what it has done to the next.
std::vector<CachedIds> cached_ids(std::span<const RecordFile> files, const TextEncoding& encoding,
                                  const EncodingRules& rules, const CacheOptions& options);

}  // namespace grappe
