// It reaches the checkpoints only through the Storage interface.
#include "checkpoint/checkpoint_store.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/text.h"
#include "checkpoint/chunk_checksums.h"

namespace grappe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EvaluationKey, tokens, held_out, samples, seq_len)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointStore::Score, step, loss, data)

namespace {

constexpr std::string_view kStepPrefix = "step-";
constexpr const char* kScoreFile = "evaluation.json";

std::string key_of(int64_t step, const std::string& file) {
  return CheckpointStore::folder_of(step) + "/" + file;
}

}  // namespace

std::string CheckpointStore::folder_of(int64_t step) {
  return fmt::format("{}{:08}", kStepPrefix, step);
}

std::vector<int64_t> CheckpointStore::steps() const {
  std::vector<int64_t> steps;
  for (const std::string& folder : storage_->list()) {
    if (!folder.starts_with(kStepPrefix)) continue;
    const std::optional<int64_t> step = parse_integer(folder.substr(kStepPrefix.size()));
    if (step && folder_of(*step) == folder) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

Manifest CheckpointStore::read_manifest(int64_t step) const {
  return grappe::read_manifest(*storage_, folder_of(step));
}

Checkpoint CheckpointStore::open(int64_t step, Checkpoint::Verify verify) const {
  return {shards(step), verify};
}

std::optional<Checkpoint> CheckpointStore::open_newest(const OnDamage& on_damage,
                                                       Checkpoint::Verify verify) const {
  std::optional<Checkpoint> newest;
  newest_intact([&](int64_t step) { newest = open(step, verify); }, on_damage);
  return newest;
}

int64_t CheckpointStore::newest_intact(const std::function<void(int64_t)>& check,
                                       const OnDamage& on_damage) const {
  std::vector<int64_t> left = steps();
  while (!left.empty()) {
    try {
      check(left.back());
      return left.back();
    } catch (const DamagedCheckpoint& error) {
      if (std::vector<int64_t> now = steps(); std::ranges::count(now, left.back()) == 0) {
        left = std::move(now);  // a live run has pruned it, so there is a newer one
        continue;
      }
      if (left.size() == 1) {
        reject(
            "{}, and there is no earlier checkpoint. Restore {} from a backup, or remove it to "
            "start the run again",
            error.what(), storage_->location(""));
      }
      on_damage(left.back(), error.what());
    }
    left.pop_back();
  }
  return 0;
}

int64_t CheckpointStore::newest_step() const {
  const std::vector<int64_t> all = steps();
  return all.empty() ? 0 : all.back();
}

// In a bucket, a stale generation could otherwise overwrite the shards of a later one.
Manifest CheckpointStore::begin(int64_t step, const RunSpec& run, int shards,
                                const std::string& id) const {
  return {.step = step,
          .run = run,
          .id = id,
          .shards = shards,
          .suffix = storage_->is_bucket() ? "-" + id : ""};
}

int64_t CheckpointStore::write_shard(const Manifest& manifest, int number,
                                     std::span<const StatePart> parts) const {
  const int64_t step = manifest.step;
  const std::string header = shard_header(parts);
  ChunkHasher hasher;
  storage_->upload(key_of(step, manifest.shard_file(number)), [&](const Append& append) {
    const auto write = [&](std::span<const std::byte> bytes) {
      hasher.add(bytes);
      append(bytes);
    };
    write(std::as_bytes(std::span(header)));
    for_each_chunk(parts, [&](const StatePart& part, const TensorSlice& slice,
                              std::span<const float> values) {
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        throw RunError(fmt::format("step {} is not saved: {}/{} is not finite. Lower optimizer.lr",
                                   step, part.set, slice.name));
      }
      write(std::as_bytes(values));
    });
  });
  const ShardIndex index{.file = manifest.shard_file(number),
                         .bytes = hasher.bytes(),
                         .chunk_bytes = kChunkBytes,
                         .chunk_hashes = hasher.finish(),
                         .slices = slices_of_parts(parts, std::ssize(header))};
  const std::string text = encode_shard_index(index, manifest);
  storage_->upload(key_of(step, manifest.index_file(number)),
                   [&](const Append& append) { append(std::as_bytes(std::span(text))); });
  return index.bytes;
}

// If the manifest exists, an earlier attempt that seemed to fail has committed the same step.
void CheckpointStore::commit(const Manifest& manifest) const {
  if (!storage_->put_if_absent(key_of(manifest.step, kManifestFile), encode_manifest(manifest)))
    return;
  storage_->remove_abandoned(folder_of(manifest.step), [&](const std::string& name) {
    return name.starts_with("shard-") && name.find(manifest.suffix) == std::string::npos;
  });
}

void CheckpointStore::remove_shard(const Manifest& manifest, int number) const {
  for (const std::string& file :
       {std::string(kManifestFile), manifest.index_file(number), manifest.shard_file(number)})
    storage_->cancel_upload(key_of(manifest.step, file));
}

void CheckpointStore::add_score(const Score& score) const {
  storage_->put(key_of(score.step, kScoreFile), to_text(score) + "\n");
}

std::optional<CheckpointStore::Score> CheckpointStore::score_of(int64_t step) const {
  try {
    const std::shared_ptr<const Readable> file = storage_->open(key_of(step, kScoreFile));
    const Json json =
        parse_json(file->read_text_at(0, std::min(file->size(), kMaxJsonBytes)), file->name());
    return reading_json(file->name(), [&] { return json.get<Score>(); });
  } catch (const InputError&) {
    return std::nullopt;  // most checkpoints have none
  }
}

std::optional<CheckpointStore::Score> CheckpointStore::best() const {
  std::optional<Score> best;
  for (const int64_t step : steps()) {
    const std::optional<Score> score = score_of(step);
    if (score && (!best || score->data != best->data || score->loss < best->loss)) best = score;
  }
  return best;
}

void CheckpointStore::prune(int64_t keep) const {
  const std::vector<int64_t> all = steps();
  const int64_t best_step = best().value_or(Score()).step;
  for (int64_t i = 0; i + keep < std::ssize(all); ++i) {
    if (all[i] != best_step) storage_->remove(folder_of(all[i]));
  }
}

void CheckpointStore::set_aside(int64_t step) const {
  storage_->set_aside(folder_of(step), ".damaged");
}

}  // namespace grappe
