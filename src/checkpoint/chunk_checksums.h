// A checksum for each chunk of a shard, so that a reader verifies only the chunks that it reads.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include <deque>
#include "base/hash.h"
#include "checkpoint/manifest.h"

namespace grappe {

constexpr int64_t kChunkBytes = int64_t{4} << 20;

// Takes a file's bytes in order, in pieces of any size.
class ChunkHasher {
 public:
  void add(std::span<const std::byte> bytes);
  int64_t bytes() const { return bytes_; }
  std::vector<std::string> finish();

 private:
  void end_chunk();

  Hasher hasher_;
  int64_t bytes_ = 0;
  std::vector<std::string> hashes_;
};

// Keeps the chunks that were verified last, so that reading them takes no second request.
class RecentChunks {
 public:
  using Chunk = std::shared_ptr<const std::string>;
  explicit RecentChunks(size_t max_chunks) : max_chunks_(max_chunks) {}
  void add(Chunk chunk);

 private:
  size_t max_chunks_;
  std::mutex mutex_;
  std::deque<Chunk> chunks_;
};

// Verifies each chunk before the first read of any part of it, and throws DamagedShard.
class VerifiedShard : public Readable {
 public:
  // All shards of a checkpoint share `recent`.
  VerifiedShard(std::shared_ptr<const Readable> file, const ShardIndex& index, int number,
                std::shared_ptr<RecentChunks> recent);

  std::string name() const override { return file_->name(); }
  int64_t size() const override { return bytes_; }
  void read_at(int64_t offset, std::span<std::byte> out) const override;
  void verify_all() const;

 private:
  struct ChunkState {
    std::mutex mutex;  // other readers wait while one verifies the chunk
    bool is_verified = false;
    std::weak_ptr<const std::string> bytes;
  };

  Range range_of(int64_t chunk) const;
  // Returns the chunk's bytes, if they are still at hand.
  RecentChunks::Chunk verify(int64_t chunk) const;

  int number_;
  std::shared_ptr<RecentChunks> recent_;
  std::shared_ptr<const Readable> file_;
  int64_t bytes_;
  int64_t chunk_bytes_;
  std::vector<std::string> hashes_;
  mutable std::vector<ChunkState> chunks_;
};

}  // namespace grappe
