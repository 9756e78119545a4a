#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>

#include <fstream>

#include "base/hash.h"
#include "base/text.h"
#include "io/json_file.h"

namespace grappe {
namespace {

constexpr std::string_view kStepPrefix = "step-";
constexpr const char* kScoreFile = "evaluation.json";
constexpr std::string_view kUnfinished = ".partial";

std::string shard_name(size_t rank) { return fmt::format("shard-{:05}.safetensors", rank); }

std::string manifest_checksum(Json manifest) {
  manifest.erase("checksum");
  return to_hex(hash_of(to_text(manifest)));
}

void check_shard(const File& file, const Json& description, Checkpoint::Depth depth) {
  const std::string path = file.path();
  if (description.at("bytes") != file.size())
    reject("{} has {} bytes, not {}", path, file.size(), to_text(description.at("bytes")));
  if (depth == Checkpoint::Depth::checksums && description.at("xxh3") != to_hex(hash_of(file)))
    reject("{} does not match its checksum", path);
}

// Runs `read`, and reports what it rejects as damage.
template <class Read>
void as_damage(const Path& folder, const Read& read) {
  try {
    reading_json(folder.native(), read);
  } catch (const DeniedError&) {
    throw;
  } catch (const InputError& error) {
    throw DamagedCheckpoint(error.what());
  }
}

}  // namespace

Checkpoint::Checkpoint(const Path& folder, Depth depth) : folder_(folder) {
  const Path path = folder / "manifest.json";
  int version = 0;
  as_damage(folder, [&] {
    manifest_ = read_json_object(path);
    if (manifest_.at("checksum") != manifest_checksum(manifest_)) {
      reject("{} does not match its checksum", path.string());
    }
    version = manifest_.at("format_version");
  });
  if (version != kCheckpointVersion) {
    reject("{} has format version {}, and this Grappe reads version {}. Use a newer Grappe",
           folder.string(), version, kCheckpointVersion);
  }
  if (depth == Depth::manifest) return;
  as_damage(folder, [&] {
    // All are opened before any is read through: a live run may prune the folder meanwhile.
    const Json& shards = manifest_.at("shards");
    std::vector<std::shared_ptr<const File>> files;
    for (const Json& shard : shards) {
      files.push_back(std::make_shared<const File>(folder / shard.at("file").get<std::string>(),
                                                   File::Mode::read));
    }
    for (size_t i = 0; i < files.size(); ++i) {
      check_shard(*files[i], shards[i], depth);
      add_shard(files[i]);
    }
  });
}

Path CheckpointFolder::path_of(int64_t step) const {
  return path_ / fmt::format("{}{:08}", kStepPrefix, step);
}

Path CheckpointFolder::unfinished(int64_t step) const {
  return (fence_.staging() / path_of(step).filename()) += kUnfinished;
}

std::vector<int64_t> CheckpointFolder::steps() const {
  std::vector<int64_t> steps;
  if (!std::filesystem::exists(path_)) return steps;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    const auto step = name.starts_with(kStepPrefix) ? parse_integer(name.substr(kStepPrefix.size()))
                                                    : std::nullopt;
    if (step && path_of(*step) == entry.path()) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

std::optional<Checkpoint> CheckpointFolder::open_newest(
    const std::function<void(int64_t, const std::string&)>& on_damage) const {
  std::vector<int64_t> left = steps();
  while (!left.empty()) {
    try {
      return Checkpoint(path_of(left.back()));
    } catch (const DamagedCheckpoint& error) {
      if (std::vector<int64_t> now = steps(); std::ranges::count(now, left.back()) == 0) {
        left = std::move(now);  // a live run has pruned it, so there is a newer one
        continue;
      }
      if (left.size() == 1) {
        reject(
            "{}, and there is no earlier checkpoint. Restore {} from a backup, or remove it to "
            "start the run again",
            error.what(), path_.string());
      }
      on_damage(left.back(), error.what());
    }
    left.pop_back();
  }
  return std::nullopt;
}

int64_t CheckpointFolder::newest_step() const {
  const std::vector<int64_t> all = steps();
  return all.empty() ? 0 : all.back();
}

ShardSummary CheckpointFolder::write_shard(int64_t step, int rank,
                                           std::span<const TensorSetPart> parts) const {
  make_folder(unfinished(step));
  File file(unfinished(step) / shard_name(rank), File::Mode::replace);
  Hasher hasher;
  const auto write = [&](std::span<const std::byte> bytes) {
    hasher.add(bytes);
    file.write(bytes);
  };
  const std::string header = shard_header(parts);
  write(std::as_bytes(std::span(header)));
  for_each_chunk(parts, [&](const TensorSetPart& part, const TensorSlice& piece,
                            std::span<const float> chunk) {
    if (!std::ranges::all_of(chunk, [](float value) { return std::isfinite(value); })) {
      throw RunError(fmt::format("step {} is not saved: {}/{} is not finite. Lower optimizer.lr",
                                 step, part.set, piece.name));
    }
    write(std::as_bytes(chunk));
  });
  file.sync();
  return {file.size(), hasher.digest()};
}

void CheckpointFolder::commit(int64_t step, std::span<const ShardSummary> shards,
                              const Json& record) const {
  Json manifest = {{"format_version", kCheckpointVersion}, {"step", step}, {"run", record}};
  for (size_t rank = 0; rank < shards.size(); ++rank) {
    manifest["shards"].push_back({{"file", shard_name(rank)},
                                  {"bytes", shards[rank].bytes},
                                  {"xxh3", to_hex(shards[rank].checksum)}});
  }
  manifest["checksum"] = manifest_checksum(manifest);
  write_json_file(unfinished(step) / "manifest.json", manifest);
  make_folder(path_);
  // A try that seemed to fail may have come as far as the rename.
  if (std::filesystem::exists(path_of(step))) {
    sync_path(path_);
    return fence_.discard(unfinished(step));
  }
  rename_durably(unfinished(step), path_of(step));
}

void CheckpointFolder::remove_shard(int64_t step, int rank) const {
  std::error_code ignored;
  std::filesystem::remove(unfinished(step) / shard_name(rank), ignored);
  std::filesystem::remove(unfinished(step) / "manifest.json", ignored);
  std::filesystem::remove(unfinished(step), ignored);  // by the last rank
}

void CheckpointFolder::add_score(const Score& score) const {
  const Path draft = fence_.staging() / kScoreFile;
  write_json_file(draft, {{"loss", score.loss}, {"data", score.data}});
  rename_durably(draft, path_of(score.step) / kScoreFile);
}

std::optional<CheckpointFolder::Score> CheckpointFolder::best() const {
  std::optional<Score> best;
  for (const int64_t step : steps()) {
    std::ifstream file(path_of(step) / kScoreFile);  // absent as a rule
    const Json score = Json::parse(file, nullptr, false);
    if (!member(score, "loss").is_number() || !member(score, "data").is_string()) continue;
    if (!best || score["data"] != best->data || score["loss"] < best->loss)
      best = {step, score["loss"], score["data"]};
  }
  return best;
}

void CheckpointFolder::prune(int64_t keep) const {
  const std::vector<int64_t> all = steps();
  const int64_t best_step = best().value_or(Score()).step;
  for (int64_t i = 0; i + keep < std::ssize(all); ++i) {
    if (all[i] != best_step) fence_.discard(path_of(all[i]));
  }
}

void CheckpointFolder::set_aside(int64_t step) const {
  Path name = path_of(step) += ".damaged";
  while (std::filesystem::exists(name)) name += "~";
  const Path passage = fence_.staging() / name.filename();
  rename_durably(path_of(step), passage);
  rename_durably(passage, name);
}

}  // namespace grappe
