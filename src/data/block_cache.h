// Keeps the blocks of token files that have been fetched from a bucket, in one local file of
// bounded size.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/file.h"

namespace grappe {

constexpr const char* kBlockCacheVariable = "GRAPPE_BLOCK_CACHE_MB";

// Each block has one slot, which it shares with others. A slot has a checksum, so any number of
// processes use the file without a lock. An error of the disk only makes a miss.
class BlockCache {
 public:
  static constexpr int64_t kBlockBytes = 64 << 10;

  BlockCache(const Path& file, int64_t max_bytes);
  // In the cache folder, with the size that the variable gives.
  static std::shared_ptr<const BlockCache> open();

  std::optional<std::string> find(const std::string& key, int64_t bytes) const;
  void add(const std::string& key, std::string block) const;

 private:
  int64_t offset_of(const std::string& key) const;

  int64_t slots_;
  mutable std::optional<File> file_;
};

// `version` must tell these bytes from those of any other file.
std::shared_ptr<const Readable> with_block_cache(std::shared_ptr<const Readable> file,
                                                 std::string version,
                                                 std::shared_ptr<const BlockCache> cache);

}  // namespace grappe
