// The manifest has a checksum of its own, so that it can be trusted before its version is known.
#include "checkpoint/manifest.h"

#include <algorithm>

#include "base/hash.h"
#include "checkpoint/format_1.h"

namespace grappe {

// A slice is one flat array, since a large checkpoint has hundreds of thousands of them.
void to_json(Json& json, const ShardSlice& slice) {
  const auto [rows, columns] = slice.box;
  json = Json::array({slice.set, slice.tensor, rows.begin, rows.end, columns.begin, columns.end,
                      slice.file_offset});
}

void from_json(const Json& json, ShardSlice& slice) {
  slice = {.set = json.at(0),
           .tensor = json.at(1),
           .box = {{json.at(2), json.at(3)}, {json.at(4), json.at(5)}},
           .file_offset = json.at(6)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardIndex, file, bytes, chunk_bytes, chunk_hashes, slices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, step, run, id, shards, bytes, suffix)

namespace {

constexpr int64_t kMaxShardBytes = int64_t{1} << 60;
constexpr int64_t kMaxExtent = int64_t{1} << 28;  // of a tensor's rows or columns

std::string checksum_of(const Json& manifest) { return to_hex(hash_of(to_text(manifest))); }

bool is_within(Range range, int64_t most) {
  return 0 <= range.begin && range.begin <= range.end && range.end <= most;
}

bool is_consistent(const ShardIndex& shard) {
  const auto lies_in_file = [&](const ShardSlice& slice) {
    return is_within(slice.box.rows, kMaxExtent) && is_within(slice.box.columns, kMaxExtent) &&
           slice.file_offset >= 0 &&
           slice.file_offset <= shard.bytes - slice.box.size() * size_of(DType::f32);
  };
  const bool has_sizes = is_within({1, shard.bytes}, kMaxShardBytes) &&
                         is_within({1, shard.chunk_bytes}, kMaxShardBytes);
  return has_sizes && std::ssize(shard.chunk_hashes) == ceil_div(shard.bytes, shard.chunk_bytes) &&
         std::ranges::all_of(shard.slices, lies_in_file);
}

std::string with_checksum(Json json) {
  json["checksum"] = checksum_of(json);
  return to_text(json) + "\n";
}

Json verified_json(std::string_view text, const std::string& origin) {
  Json json = parse_json(text, origin);
  const Json checksum = json.at("checksum");
  json.erase("checksum");
  if (checksum != checksum_of(json)) reject("{} does not match its checksum", origin);
  return json;
}

void require_consistent(const ShardIndex& shard, const std::string& origin) {
  if (!is_consistent(shard))
    reject("{} has an index of {} that cannot be right", origin, shard.file);
}

}  // namespace

std::string Manifest::shard_file(int number) const {
  return fmt::format("shard-{:05}{}.safetensors", number, suffix);
}

std::string Manifest::index_file(int number) const {
  return fmt::format("shard-{:05}{}.json", number, suffix);
}

std::string encode_manifest(const Manifest& manifest) {
  Json json = manifest;
  json["format_version"] = kCheckpointVersion;
  return with_checksum(json);
}

Manifest decode_manifest(std::string_view text, const std::string& origin,
                         const OpenShard& open_shard) {
  Json json;
  const int version = as_damage(origin, [&] {
    json = verified_json(text, origin);
    return json.at("format_version").get<int>();
  });
  if (version == format_1::kVersion) {
    format_1::require_released(json, origin);
  } else if (version != kCheckpointVersion) {
    reject("{} has format version {}, and this Grappe reads up to version {}. Use a newer Grappe",
           origin, version, kCheckpointVersion);
  } else if (member(json, "shards").is_array()) {
    format_1::reject_unreleased(origin);
  }
  return as_damage(origin, [&] {
    Manifest manifest = version == kCheckpointVersion ? json.get<Manifest>()
                                                      : format_1::read_manifest(json, open_shard);
    for (const ShardIndex& shard : manifest.migrated) require_consistent(shard, origin);
    constexpr int kMaxShards = 1 << 24;
    if (!is_within({0, manifest.shards}, kMaxShards) ||
        manifest.suffix.find('/') != std::string::npos)
      reject("{} names shards that cannot be right", origin);
    return manifest;
  });
}

std::string encode_shard_index(const ShardIndex& index, const Manifest& manifest) {
  Json json = index;
  json["id"] = manifest.id;
  return with_checksum(json);
}

ShardIndex decode_shard_index(std::string_view text, const std::string& origin,
                              const Manifest& manifest, int number) {
  return as_damage(origin, [&] {
    const Json json = verified_json(text, origin);
    auto index = json.get<ShardIndex>();
    if (json.at("id") != manifest.id || index.file != manifest.shard_file(number))
      reject("{} belongs to another checkpoint or shard", origin);
    require_consistent(index, origin);
    return index;
  });
}

}  // namespace grappe
