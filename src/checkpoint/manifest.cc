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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, step, run, shards)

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

}  // namespace

std::string encode_manifest(const Manifest& manifest) {
  Json json = manifest;
  json["format_version"] = kCheckpointVersion;
  json["checksum"] = checksum_of(json);
  return to_text(json) + "\n";
}

Manifest decode_manifest(std::string_view text, const std::string& origin,
                         const OpenShard& open_shard) {
  Json json;
  const int version = as_damage(origin, [&] {
    json = parse_json(text, origin);
    const Json checksum = json.at("checksum");
    json.erase("checksum");
    if (checksum != checksum_of(json)) reject("{} does not match its checksum", origin);
    return json.at("format_version").get<int>();
  });
  if (version == format_1::kVersion) {
    format_1::require_released(json, origin);
  } else if (version != kCheckpointVersion) {
    reject("{} has format version {}, and this Grappe reads up to version {}. Use a newer Grappe",
           origin, version, kCheckpointVersion);
  }
  return as_damage(origin, [&] {
    Manifest manifest = version == kCheckpointVersion ? json.get<Manifest>()
                                                      : format_1::read_manifest(json, open_shard);
    for (const ShardIndex& shard : manifest.shards) {
      if (!is_consistent(shard))
        reject("{} has an index of {} that cannot be right", origin, shard.file);
    }
    return manifest;
  });
}

std::string encode_shard_index(const ShardIndex& index) { return to_text(index); }

ShardIndex decode_shard_index(const std::string& text) {
  return Json::parse(text).get<ShardIndex>();
}

}  // namespace grappe
