// Format 1 kept sentences where format 2 has fields, so this takes them apart.
#include "checkpoint/format_1.h"

#include <array>
#include <charconv>
#include <optional>
#include <string_view>
#include <vector>

#include <algorithm>
#include "base/hash.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe::format_1 {
namespace {

// The pattern's {} stand for words or numbers, which are returned. Nothing where it does not match.
std::optional<std::vector<std::string>> match(std::string_view text, std::string_view pattern) {
  std::vector<std::string> fields;
  while (true) {
    const std::string_view literal = pattern.substr(0, pattern.find("{}"));
    if (!text.starts_with(literal)) return std::nullopt;
    text.remove_prefix(literal.size());
    if (literal.size() == pattern.size()) break;
    pattern.remove_prefix(literal.size() + 2);
    text.remove_prefix(fields.emplace_back(text.substr(0, text.find_first_of(" ,"))).size());
  }
  if (!text.empty()) return std::nullopt;
  return fields;
}

std::vector<std::string> fields_of(const std::string& text, std::string_view pattern) {
  const auto fields = match(text, pattern);
  if (!fields) reject("a manifest of format 1 has the unknown text \"{:.100}\"", text);
  return *fields;
}

template <class Number>
Number number_in(const std::string& text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    reject("a manifest of format 1 has \"{:.100}\" in place of a number", text);
  return value;
}

InitialWeights read_initial_weights(const std::string& text) {
  if (const auto fields = match(text, "pretrained, with the hash {}"))
    return {.pretrained_hash = fields->at(0)};
  const auto fields = fields_of(text, "random, from seed {} with deviation {}");
  return {.seed = number_in<int64_t>(fields[0]), .deviation = number_in<float>(fields[1])};
}

Json read_rope_scaling(const std::string& text) {
  constexpr std::array kTypes = {"default", "linear", "llama3", "yarn"};
  const std::string truncated = replaced(text, " untruncated", "");
  const auto fields =
      fields_of(truncated, "kind {}, factor {}, from {} positions, turns {} to {}, magnitude {}");
  const auto kind = number_in<size_t>(fields[0]);
  if (kind >= kTypes.size()) reject("a manifest of format 1 has an unknown kind of RoPE scaling");
  return {{"type", kTypes.at(kind)},
          {"factor", number_in<double>(fields[1])},
          {"original_positions", number_in<double>(fields[2])},
          {"slow_turns", number_in<double>(fields[3])},
          {"fast_turns", number_in<double>(fields[4])},
          {"truncate", truncated == text},
          {"magnitude", number_in<double>(fields[5])}};
}

ModelSpec read_model(Json model) {
  constexpr const char* kInitialWeights = "the initial weights";
  const InitialWeights weights = read_initial_weights(model.at(kInitialWeights));
  model.erase(kInitialWeights);
  model["rms_norm_eps"] = number_in<double>(model.at("rms_norm_eps"));
  model["rope_scaling"] = read_rope_scaling(model.at("rope_scaling"));
  // It had both keys for every family, and format 2 has only those that the family reads.
  const std::string family = model.at("model_type");
  if (family != "llama") model.erase("mlp_bias");
  if (family != "llama" && family != "qwen3") model.erase("attention_bias");
  return {.architecture = std::move(model), .initial_weights = weights};
}

DataSpec read_data(const Json& data) {
  const auto tokens = fields_of(data.at("data.train"), "{} tokens with the hash {}");
  return {.tokens = {.count = number_in<int64_t>(tokens[0]), .hash = tokens[1]},
          .seq_len = data.at("data.seq_len"),
          .batch = data.at("train.batch"),
          .seed = data.at("run.seed"),
          .shuffle = data.at("data.shuffle"),
          .held_out = member_or(data, "data.held_out", 0.0),
          .isolate = member_or(data, "data.isolate", false),
          .skips_overlong = member(data, "data.overlong") == "skip"};
}

ExactModeSettings read_numerics(const Json& numerics) {
  return {.exact = numerics.at("train.exact"),
          .micro_batch = numerics.at("train.micro_batch"),
          .precision = numerics.at("train.precision") == "bf16" ? Precision::bf16 : Precision::fp32,
          .tensor = numerics.at("parallel.tensor"),
          .device = numerics.at("the device"),
          .build = numerics.at("the build")};
}

// It had one checksum for the whole file, and its only index was the file's own header.
ShardIndex read_shard(const Json& shard, const OpenShard& open_shard) {
  ShardIndex index{.file = shard.at("file"),
                   .bytes = shard.at("bytes"),
                   .chunk_bytes = shard.at("bytes"),
                   .chunk_hashes = {shard.at("xxh3").get<std::string>()}};
  if (open_shard) index.slices = slices_in_header(*open_shard(index.file));
  for (ShardSlice& slice : index.slices) {
    if (slice.set == "anchor") slice.set = "outer_weights";
  }
  return index;
}

}  // namespace

void reject_unreleased(const std::string& origin) {
  reject(
      "{} was written by a development build between two releases. Export the run with that build, "
      "and go on from the export",
      origin);
}

void require_released(const Json& manifest, const std::string& origin) {
  if (!member(member(manifest, "run"), "resolved").is_null()) reject_unreleased(origin);
}

Manifest read_manifest(const Json& manifest, const OpenShard& open_shard) {
  const Json& run = manifest.at("run");
  // The values that it did not store are the defaults of its release.
  Manifest result{.step = manifest.at("step"),
                  .run = {.model = read_model(run.at("model")),
                          .data = read_data(run.at("data")),
                          .schedule = {.steps = 1000, .lr = 3e-4},
                          .numerics = read_numerics(run.at("numerics")),
                          .holds_out_documents = false,
                          .checkpoint_every = 500,
                          .is_migrated = true}};
  for (const Json& shard : manifest.at("shards"))
    result.migrated.push_back(read_shard(shard, open_shard));
  result.shards = static_cast<int>(result.migrated.size());
  for (const ShardIndex& shard : result.migrated)
    result.bytes += std::clamp<int64_t>(shard.bytes, 0, int64_t{1} << 40);
  return result;
}

RunDescription read_run_description(const Json& description, const Path& run_directory) {
  if (description.contains("id")) reject_unreleased(run_directory.string());
  DataSection data{.seq_len = description.at("seq_len"), .holds_out_documents = false};
  for (const Json& entry : description.at("eval")) {
    if (entry.is_string()) {
      data.eval.push_back({.paths = {entry.get<std::string>()}});
    } else {
      data.eval.push_back(
          {.paths = entry.at("paths"), .weight = entry.at("weight"), .field = entry.at("field")});
    }
  }
  const auto read = [&](const char* key, auto& value) {
    value = member_or(description, key, value);
  };
  read("held_out", data.held_out);
  read("field", data.field);
  read("prompt_field", data.prompt_field.front());
  read("completion_field", data.completion_field);
  read("isolate", data.isolate);
  read("skip_broken", data.skip_broken);
  read("skips_overlong", data.skips_overlong);
  // It had no id, so its path stands for one.
  return {.id = to_hex(hash_of(std::filesystem::canonical(run_directory).native())),
          .evaluation_defaults = {.first = data}};
}

std::string read_last_assignment(const Path& generation_folder) {
  const Path file = generation_folder / "seating.json";
  const Json stored = Json::parse(first_line(file), nullptr, false);
  if (!stored.is_object()) return "";
  return reading_json(file.native(), [&] {
    Json plan = Json::parse(stored.at("plan").get<std::string>());
    plan["has_room_for_snapshot"] = plan.at("has_room_for_copy");
    Json& layout = plan.at("layout");
    const int replicas = layout.at("replicas");
    const bool is_diloco = layout.at("apart");
    layout["mesh"] = {{"tensor", layout.at("tensor")},
                      {"dp_shard", layout.at("shard_group")},
                      {"pipeline", layout.at("pipeline")},
                      {"dp_replicate", is_diloco ? 1 : replicas},
                      {"diloco", is_diloco ? replicas : 1},
                      {"context", 1},
                      {"expert", 1}};
    layout["expert_chunks"] = 1;
    layout["interleaving"] = 2;
    layout["offload"] = Offload::none;
    plan["memory"].update(
        {{"saved_bytes", plan.at("memory").at("state_bytes")}, {"offloaded_bytes", 0}});
    return to_text({{"generation", stored.at("generation")},
                    {"machines", stored.at("seats")},
                    {"plan", to_text(plan)},
                    {"step", stored.at("step")}});
  });
}

}  // namespace grappe::format_1
