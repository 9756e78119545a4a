// One open checkpoint, from which any layout can read any slice of the state.
#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/chunk_checksums.h"
#include "checkpoint/manifest.h"
#include "io/storage.h"

namespace grappe {

constexpr const char* kManifestFile = "manifest.json";

// A checkpoint whose shards are opened only as they are needed.
class CheckpointShards {
 public:
  CheckpointShards(std::shared_ptr<const Storage> storage, std::string folder);

  const Manifest& manifest() const { return manifest_; }
  // These two throw DamagedShard, as does a read of a shard that is damaged.
  OpenedShard open(int number) const;
  void verify(int number) const;
  ShardSource source() const;

 private:
  std::shared_ptr<const Storage> storage_;
  std::string folder_;
  Manifest manifest_;
  std::shared_ptr<RecentChunks> recent_ =
      std::make_shared<RecentChunks>(3 * storage_->concurrency() / 2);
};

// With all its shards open. On a file system it stays readable if it is pruned meanwhile.
class Checkpoint : public ShardedState {
 public:
  // Both modes verify data before returning it. `at_once` verifies every shard on opening, while
  // the caller can still fall back to an earlier checkpoint.
  enum class Verify : uint8_t { on_read, at_once };

  Checkpoint(const CheckpointShards& shards, Verify verify);

  int64_t step() const { return step_; }
  const RunSpec& run() const { return run_; }

 private:
  int64_t step_ = 0;
  RunSpec run_;
};

// With an empty `open_shard`, it opens no other file.
Manifest read_manifest(const Storage& storage, const std::string& folder,
                       const OpenShard& open_shard = {});

}  // namespace grappe
