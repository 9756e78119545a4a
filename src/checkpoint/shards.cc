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

std::string shard_header(std::span<const StatePart> parts) {
  std::vector<TensorEntry> entries;
  for (const StatePart& part : parts) {
    for (const auto& [name, box, offset] : part.slices) {
      entries.push_back(
          {.name = fmt::format("{}/{}@{},{}", part.set, name, box.rows.begin, box.columns.begin),
           .type = DType::f32,
           .shape = {box.rows.size(), box.columns.size()}});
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

void ShardedState::add_shard(const std::shared_ptr<const Readable>& shard,
                             std::span<const ShardSlice> slices) {
  for (const ShardSlice& slice : slices) {
    std::shared_ptr<StoredTensors>& set = sets_[slice.set];
    if (!set) set = std::make_shared<StoredTensors>();
    set->add(
        slice.tensor,
        {.box = slice.box, .type = DType::f32, .file = shard, .file_offset = slice.file_offset});
  }
}

int ShardedState::replicas() const {
  int count = 1;
  while (tensors(kWeightsSet, count)) ++count;
  return count;
}

std::shared_ptr<const TensorSource> ShardedState::tensors(std::string_view name,
                                                          int replica) const {
  const auto found = sets_.find(tensor_set_name(name, replica));
  return found == sets_.end() ? nullptr : found->second;
}

}  // namespace grappe
