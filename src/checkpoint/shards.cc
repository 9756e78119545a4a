// Writes and reads the headers of shards, and streams their elements.
#include "checkpoint/shards.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"

namespace grappe {

std::string tensor_set_name(std::string_view name, int replica) {
  return replica == 0 ? std::string(name) : fmt::format("replica{}.{}", replica, name);
}

std::string entry_name(const std::string& set, const TensorSlice& slice) {
  return fmt::format("{}/{}@{},{}", set, slice.name, slice.box.rows.begin, slice.box.columns.begin);
}

std::string shard_header(std::span<const StatePart> parts) {
  std::vector<TensorEntry> entries;
  for (const StatePart& part : parts) {
    for (const TensorSlice& slice : part.slices) {
      entries.push_back({.name = entry_name(part.set, slice),
                         .type = DType::f32,
                         .shape = {slice.box.rows.size(), slice.box.columns.size()}});
    }
  }
  return make_safetensors_header(entries);
}

void for_each_chunk(std::span<const StatePart> parts, const ChunkSink& sink) {
  std::vector<float> buffer(1 << 18);
  for (const StatePart& part : parts) {
    for (const TensorSlice& piece : part.slices) {
      for (int64_t done = 0; done < piece.box.size(); done += std::ssize(buffer)) {
        const std::span chunk(buffer.data(), std::min(std::ssize(buffer), piece.box.size() - done));
        part.read(piece.offset + done, chunk);
        sink(part, piece, chunk);
      }
    }
  }
}

std::vector<ShardSlice> slices_of_parts(std::span<const StatePart> parts, int64_t header_bytes) {
  std::vector<ShardSlice> slices;
  int64_t offset = header_bytes;
  for (const StatePart& part : parts) {
    for (const TensorSlice& slice : part.slices) {
      slices.push_back(
          {.set = part.set, .tensor = slice.name, .box = slice.box, .file_offset = offset});
      offset += slice.box.size() * size_of(DType::f32);
    }
  }
  return slices;
}

// An entry is named SET/TENSOR@ROW,COLUMN, after the first element of its box.
std::vector<ShardSlice> slices_in_header(const Readable& shard) {
  std::vector<ShardSlice> slices;
  for (const TensorEntry& entry : read_safetensors_header(shard)) {
    const std::string_view name = entry.name;
    const size_t slash = name.find('/');
    const size_t at = name.rfind('@');
    const size_t comma = name.rfind(',');
    const auto row = parse_integer(name.substr(at + 1, comma - at - 1));
    const auto column = parse_integer(name.substr(comma + 1));
    if (slash >= at || !row || !column || entry.shape.size() != 2 || entry.type != DType::f32)
      reject("{} has a stray entry {}", shard.name(), name);
    const Box box{Range{0, entry.shape[0]}.shifted(*row),
                  Range{0, entry.shape[1]}.shifted(*column)};
    slices.push_back({.set = entry.name.substr(0, slash),
                      .tensor = entry.name.substr(slash + 1, at - slash - 1),
                      .box = box,
                      .file_offset = entry.file_offset});
  }
  return slices;
}

std::vector<StatePart> parts_of_shard(const std::shared_ptr<const Readable>& shard) {
  std::vector<StatePart> parts;
  for (const ShardSlice& slice : slices_in_header(*shard)) {
    const auto read = [shard, begin = slice.file_offset](int64_t offset, std::span<float> out) {
      shard->read_at(begin + offset * size_of(DType::f32), std::as_writable_bytes(out));
    };
    parts.push_back(
        {.set = slice.set, .slices = {{.name = slice.tensor, .box = slice.box}}, .read = read});
  }
  return parts;
}

std::optional<std::string> SavedSets::source_of(const OptimizerState& contents, int replica) const {
  int replicas = 1;
  while (names.contains(tensor_set_name(kWeightsSet, replicas))) ++replicas;
  // A DiLoCo replica without saved state of its own takes another replica's.
  std::string set = tensor_set_name(contents.name, contents.is_outer ? 0 : replica % replicas);
  if (names.contains(set)) return set;
  if (!contents.is_outer) reject("the saved state has no {}", contents.name);
  if (contents.starts_as_weights) return std::string(kWeightsSet);
  return std::nullopt;
}

void ShardedState::add_shard(const OpenedShard& shard, int concurrency) {
  for (const ShardSlice& slice : shard.slices) {
    std::shared_ptr<StoredTensors>& set = sets_[slice.set];
    if (!set) set = std::make_shared<StoredTensors>(concurrency);
    set->add(slice.tensor, {.box = slice.box,
                            .type = DType::f32,
                            .file = shard.file,
                            .file_offset = slice.file_offset});
  }
}

SavedSets ShardedState::sets() const {
  SavedSets sets;
  for (const auto& [name, tensors] : sets_) sets.names.insert(name);
  return sets;
}

std::shared_ptr<const TensorSource> ShardedState::tensors(std::string_view set) const {
  const auto found = sets_.find(set);
  return found == sets_.end() ? nullptr : found->second;
}

}  // namespace grappe
