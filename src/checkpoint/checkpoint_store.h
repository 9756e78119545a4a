// A run's checkpoints: writing and committing them, finding the newest or the best, and pruning.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace grappe {

// Two held-out losses are comparable only if their keys are equal.
struct EvaluationKey {
  DataFingerprint tokens{};
  double held_out = 0;
  int64_t samples = 0;  // 0: all
  int64_t seq_len = 0;

  bool operator==(const EvaluationKey&) const = default;
};

class CheckpointStore {
 public:
  struct Score {
    int64_t step = 0;
    double loss = 0;
    EvaluationKey data{};
  };

  using OnDamage = std::function<void(int64_t step, const std::string& why)>;

  explicit CheckpointStore(std::shared_ptr<Storage> storage) : storage_(std::move(storage)) {}

  static std::string folder_of(int64_t step);
  std::vector<int64_t> steps() const;  // ascending
  int64_t newest_step() const;         // 0 where there is none

  Manifest read_manifest(int64_t step) const;
  Checkpoint open(int64_t step, Checkpoint::Verify verify = Checkpoint::Verify::at_once) const;
  CheckpointShards shards(int64_t step) const { return {storage_, folder_of(step)}; }
  // Skips damaged checkpoints, and calls `on_damage` for each. Rejects a run in which all are
  // damaged.
  std::optional<Checkpoint> open_newest(
      const OnDamage& on_damage, Checkpoint::Verify verify = Checkpoint::Verify::at_once) const;
  // The same for any kind of check, which throws DamagedCheckpoint. Returns 0 if there is none.
  int64_t newest_intact(const std::function<void(int64_t step)>& check,
                        const OnDamage& on_damage) const;

  // All ranks begin with the same manifest, and each writes its shard. Then one commits them all,
  // with the sum of their bytes.
  Manifest begin(int64_t step, const RunSpec& run, int shards, const std::string& id) const;
  int64_t write_shard(const Manifest& manifest, int number, std::span<const StatePart> parts) const;
  void commit(const Manifest& manifest) const;
  // Frees the space that a failed save has taken.
  void remove_shard(const Manifest& manifest, int number) const;

  void add_score(const Score& score) const;
  // The lowest loss on the data of the newest score.
  std::optional<Score> best() const;

  // Removes all but the newest `keep` and the best.
  void prune(int64_t keep) const;
  // Renames a damaged checkpoint, so that it is not listed.
  void set_aside(int64_t step) const;

 private:
  std::optional<Score> score_of(int64_t step) const;

  std::shared_ptr<Storage> storage_;
};

}  // namespace grappe
