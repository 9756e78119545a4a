// A slot holds a block, and then a hash of its key and its bytes. The file is sparse until it
// fills.
#include "data/block_cache.h"

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/range.h"
#include "base/text.h"
#include "data/cache_folder.h"
#include "io/console.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr int64_t kChecksumBytes = 16;
constexpr int64_t kSlotBytes = BlockCache::kBlockBytes + kChecksumBytes;

std::string checksum_of_block(const std::string& key, std::string_view block) {
  return fmt::format("{:016x}", hash_of(key + to_hex(hash_of(block))));
}

class BlockCachedFile : public Readable {
 public:
  BlockCachedFile(std::shared_ptr<const Readable> file, std::string version,
                  std::shared_ptr<const BlockCache> cache)
      : file_(std::move(file)), version_(std::move(version)), cache_(std::move(cache)) {}

  std::string name() const override { return file_->name(); }
  int64_t size() const override { return file_->size(); }

  void read_at(int64_t offset, std::span<std::byte> out) const override {
    const Range wanted{offset, offset + std::ssize(out)};
    if (wanted.end > size()) reject("{} is truncated: it ends at byte {}", name(), size());
    for (int64_t index = offset / BlockCache::kBlockBytes;
         index * BlockCache::kBlockBytes < wanted.end; ++index) {
      const Range range =
          Range{index, index + 1}.scaled(BlockCache::kBlockBytes).intersect({0, size()});
      const std::string key = fmt::format("{} {}", version_, index);
      std::optional<std::string> block = cache_->find(key, range.size());
      if (!block) cache_->add(key, block.emplace(file_->read_text_at(range.begin, range.size())));
      const Range part = range.intersect(wanted);
      std::memcpy(&out[part.begin - offset], &(*block)[part.begin - range.begin], part.size());
    }
  }

 private:
  std::shared_ptr<const Readable> file_;
  std::string version_;
  std::shared_ptr<const BlockCache> cache_;
};

}  // namespace

BlockCache::BlockCache(const Path& file, int64_t max_bytes) : slots_(max_bytes / kSlotBytes) {
  if (slots_ > 0) file_.emplace(file, File::Mode::update).truncate(slots_ * kSlotBytes);
}

std::shared_ptr<const BlockCache> BlockCache::open() {
  constexpr int64_t kDefaultMegabytes = 4000;
  const std::string given = environment(kBlockCacheVariable);
  const int64_t megabytes = given.empty() ? kDefaultMegabytes : parse_integer(given).value_or(-1);
  if (megabytes < 0 || megabytes > INT32_MAX)
    reject("{} is {}, and must be a number of megabytes", kBlockCacheVariable, given);
  try {
    return std::make_shared<BlockCache>(private_folder(cache_folder(), "blocks") / "blocks.bin",
                                        megabytes * 1'000'000);
  } catch (const std::exception& error) {
    note("warning: tokens from the bucket are not cached: {}. Set GRAPPE_CACHE", error.what());
    return std::make_shared<BlockCache>("", 0);
  }
}

int64_t BlockCache::offset_of(const std::string& key) const {
  return static_cast<int64_t>(hash_of(key) % slots_) * kSlotBytes;
}

std::optional<std::string> BlockCache::find(const std::string& key, int64_t bytes) const {
  if (!file_) return std::nullopt;
  try {
    std::string block = file_->read_text_at(offset_of(key), bytes + kChecksumBytes);
    if (!block.ends_with(checksum_of_block(key, std::string_view(block).substr(0, bytes))))
      return std::nullopt;
    block.resize(bytes);
    return block;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void BlockCache::add(const std::string& key, std::string block) const {
  block += checksum_of_block(key, block);
  try {
    if (file_) file_->write_at(offset_of(key), std::as_bytes(std::span(block)));
  } catch (const StorageFault&) {  // NOLINT(bugprone-empty-catch): it is fetched again
  }
}

std::shared_ptr<const Readable> with_block_cache(std::shared_ptr<const Readable> file,
                                                 std::string version,
                                                 std::shared_ptr<const BlockCache> cache) {
  return std::make_shared<BlockCachedFile>(std::move(file), std::move(version), std::move(cache));
}

}  // namespace grappe
