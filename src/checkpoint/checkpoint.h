#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "checkpoint/shards.h"
#include "io/fence.h"

namespace grappe {

constexpr int kCheckpointVersion = 1;

// Its files are not as they were written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

// An open checkpoint. It stays readable if its folder is pruned.
class Checkpoint : public TensorSets {
 public:
  enum class Depth {
    manifest,  // for its step and record alone
    trusting,  // another process has just checked the shards
    checksums,
  };
  explicit Checkpoint(const Path& folder, Depth depth = Depth::checksums);

  const Path& folder() const { return folder_; }
  int64_t step() const { return manifest_.at("step"); }
  // What its writer added to the manifest.
  const Json& record() const { return manifest_.at("run"); }

 private:
  Path folder_;
  Json manifest_;
};

struct ShardSummary {
  int64_t bytes = 0;
  uint64_t checksum = 0;
};

// A run's checkpoints. Each is a folder that gets its name only when it is whole and on disk.
class CheckpointFolder {
 public:
  // Every change passes through the fence.
  CheckpointFolder(Path path, Fence fence) : path_(std::move(path)), fence_(std::move(fence)) {}

  std::vector<int64_t> steps() const;  // ascending
  int64_t newest_step() const;         // 0 where there is none
  Path path_of(int64_t step) const;
  // Goes back past damaged ones, telling `on_damage` of each. Rejects a run that has only such.
  std::optional<Checkpoint> open_newest(
      const std::function<void(int64_t step, const std::string& why)>& on_damage) const;

  // Every rank writes its shard; then one commits them.
  ShardSummary write_shard(int64_t step, int rank, std::span<const TensorSetPart> parts) const;
  void commit(int64_t step, std::span<const ShardSummary> shards, const Json& record) const;
  // Of a save that has failed, so that it takes no space.
  void remove_shard(int64_t step, int rank) const;
  // Of all but the newest `keep` and the best.
  void prune(int64_t keep) const;

  struct Score {
    int64_t step = 0;
    double loss = 0;
    std::string data{};  // losses on other data do not compare
  };
  void add_score(const Score& score) const;
  // The lowest loss on the data of the newest score.
  std::optional<Score> best() const;

  void set_aside(int64_t step) const;

 private:
  Path unfinished(int64_t step) const;

  Path path_;
  Fence fence_;
};

}  // namespace grappe
