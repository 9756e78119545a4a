// The checksums are 64-bit XXH3, which finds damage and is no defence against forgery.
#include "checkpoint/chunk_checksums.h"

#include <algorithm>

namespace grappe {

void ChunkHasher::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const int64_t count = std::min(std::ssize(bytes), kChunkBytes - bytes_ % kChunkBytes);
    hasher_.add(bytes.first(count));
    bytes = bytes.subspan(count);
    bytes_ += count;
    if (bytes_ % kChunkBytes == 0) end_chunk();
  }
}

void ChunkHasher::end_chunk() {
  hashes_.push_back(to_hex(hasher_.digest()));
  hasher_ = {};
}

std::vector<std::string> ChunkHasher::finish() {
  if (bytes_ % kChunkBytes != 0) end_chunk();
  return std::move(hashes_);
}

VerifiedShard::VerifiedShard(std::shared_ptr<const Readable> file, const ShardIndex& index)
    : file_(std::move(file)),
      bytes_(index.bytes),
      chunk_bytes_(index.chunk_bytes),
      hashes_(index.chunk_hashes),
      chunks_(hashes_.size()) {
  if (const int64_t actual = file_->size(); actual != bytes_)
    throw DamagedCheckpoint(fmt::format("{} has {} bytes, not {}", file_->name(), actual, bytes_));
}

// In pieces, since a migrated shard is one chunk.
std::string VerifiedShard::hash_of_chunk(int64_t chunk) const {
  const Range range = Range{chunk, chunk + 1}.scaled(chunk_bytes_).intersect({0, bytes_});
  std::vector<std::byte> buffer(std::min<int64_t>(range.size(), 1 << 20));
  Hasher hasher;
  for (int64_t at = range.begin; at < range.end; at += std::ssize(buffer)) {
    const std::span piece = std::span(buffer).first(std::min(std::ssize(buffer), range.end - at));
    file_->read_at(at, piece);
    hasher.add(piece);
  }
  return to_hex(hasher.digest());
}

void VerifiedShard::verify(Range bytes) const {
  for (int64_t chunk = bytes.begin / chunk_bytes_; chunk * chunk_bytes_ < bytes.end; ++chunk) {
    ChunkState& state = chunks_.at(chunk);
    const std::scoped_lock lock(state.mutex);
    if (state.is_verified) continue;
    if (hash_of_chunk(chunk) != hashes_[chunk])
      throw DamagedCheckpoint(fmt::format("{} does not match its checksum", name()));
    state.is_verified = true;
  }
}

void VerifiedShard::read_at(int64_t offset, std::span<std::byte> out) const {
  verify({offset, offset + std::ssize(out)});
  file_->read_at(offset, out);
}

}  // namespace grappe
