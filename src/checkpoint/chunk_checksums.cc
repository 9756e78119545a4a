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

void RecentChunks::add(Chunk chunk) {
  const std::scoped_lock lock(mutex_);
  chunks_.push_back(std::move(chunk));
  if (chunks_.size() > max_chunks_) chunks_.pop_front();
}

VerifiedShard::VerifiedShard(std::shared_ptr<const Readable> file, const ShardIndex& index,
                             int number, std::shared_ptr<RecentChunks> recent)
    : number_(number),
      recent_(std::move(recent)),
      file_(std::move(file)),
      bytes_(index.bytes),
      chunk_bytes_(index.chunk_bytes),
      hashes_(index.chunk_hashes),
      chunks_(hashes_.size()) {
  if (const int64_t actual = file_->size(); actual != bytes_) {
    throw DamagedShard(fmt::format("{} has {} bytes, not {}", file_->name(), actual, bytes_),
                       number_);
  }
}

Range VerifiedShard::range_of(int64_t chunk) const {
  return Range{chunk, chunk + 1}.scaled(chunk_bytes_).intersect({0, bytes_});
}

RecentChunks::Chunk VerifiedShard::verify(int64_t chunk) const {
  ChunkState& state = chunks_.at(chunk);
  const std::scoped_lock lock(state.mutex);
  if (state.is_verified) return state.bytes.lock();

  // In pieces, since a migrated shard is one chunk.
  const Range range = range_of(chunk);
  RecentChunks::Chunk piece;
  Hasher hasher;
  for (int64_t at = range.begin; at < range.end; at += kChunkBytes) {
    piece = std::make_shared<const std::string>(
        file_->read_text_at(at, std::min(kChunkBytes, range.end - at)));
    hasher.add(std::as_bytes(std::span(*piece)));
  }
  if (to_hex(hasher.digest()) != hashes_[chunk])
    throw DamagedShard(fmt::format("{} does not match its checksum", name()), number_);
  state.is_verified = true;
  if (range.size() > kChunkBytes) return nullptr;
  state.bytes = piece;
  recent_->add(piece);
  return piece;
}

void VerifiedShard::verify_all() const {
  for (int64_t chunk = 0; chunk < std::ssize(chunks_); ++chunk) verify(chunk);
}

void VerifiedShard::read_at(int64_t offset, std::span<std::byte> out) const {
  const Range wanted{offset, offset + std::ssize(out)};
  for (int64_t chunk = offset / chunk_bytes_; chunk * chunk_bytes_ < wanted.end; ++chunk) {
    const Range part = range_of(chunk).intersect(wanted);
    const std::span to = out.subspan(part.begin - offset, part.size());
    if (const RecentChunks::Chunk bytes = verify(chunk)) {
      bytes->copy(reinterpret_cast<char*>(to.data()), to.size(),
                  part.begin - range_of(chunk).begin);
    } else {
      file_->read_at(part.begin, to);
    }
  }
}

}  // namespace grappe
