#include "checkpoint/shards.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"

namespace grappe {
namespace {

struct ShardEntry {
  std::string set;
  std::string tensor;
  StoredTensors::Slice slice;
};

// An entry is named SET/TENSOR@ROW,COLUMN, after the first element of its box.
std::vector<ShardEntry> entries_of(const std::shared_ptr<const Readable>& shard) {
  std::vector<ShardEntry> entries;
  for (const TensorEntry& entry : read_safetensors_header(*shard)) {
    const std::string_view name = entry.name;
    const size_t slash = name.find('/');
    const size_t at = name.rfind('@');
    const size_t comma = name.rfind(',');
    const auto row = parse_integer(name.substr(at + 1, comma - at - 1));
    const auto column = parse_integer(name.substr(comma + 1));
    if (slash >= at || !row || !column || entry.shape.size() != 2)
      reject("{} has a stray entry {}", shard->name(), name);
    const Box box{Range{0, entry.shape[0]}.shifted(*row),
                  Range{0, entry.shape[1]}.shifted(*column)};
    entries.push_back({entry.name.substr(0, slash),
                       entry.name.substr(slash + 1, at - slash - 1),
                       {box, entry.type, shard, entry.file_offset}});
  }
  return entries;
}

}  // namespace

std::string tensor_set_name(Storage storage, int replica) {
  const std::string prefix = replica == 0 ? "" : fmt::format("replica{}.", replica);
  switch (storage) {
    case Storage::weights:
    case Storage::master: return prefix + "weights";
    case Storage::first_moment: return prefix + "first_moment";
    case Storage::second_moment: return prefix + "second_moment";
    case Storage::outer_weights: return "anchor";
    case Storage::outer_momentum: return "outer_momentum";
    default: fail("a checkpoint keeps only weights and the optimizer's state");
  }
}

std::string shard_header(std::span<const TensorSetPart> parts) {
  std::vector<TensorEntry> entries;
  for (const TensorSetPart& part : parts) {
    for (const auto& [name, box, offset] : part.pieces) {
      entries.push_back(
          {fmt::format("{}/{}@{},{}", part.set, name, box.rows.begin, box.columns.begin),
           DType::f32,
           {box.rows.size(), box.columns.size()}});
    }
  }
  return make_safetensors_header(entries);
}

void for_each_chunk(std::span<const TensorSetPart> parts, const ChunkSink& sink) {
  std::vector<float> buffer(1 << 18);
  for (const TensorSetPart& part : parts) {
    for (const TensorSlice& piece : part.pieces) {
      for (int64_t done = 0; done < piece.box.size(); done += std::ssize(buffer)) {
        const std::span chunk(buffer.data(), std::min(std::ssize(buffer), piece.box.size() - done));
        part.read(piece.offset + done, chunk);
        sink(part, piece, chunk);
      }
    }
  }
}

std::vector<TensorSetPart> parts_of_shard(const std::shared_ptr<const Readable>& shard) {
  std::vector<TensorSetPart> parts;
  for (const auto& [set, tensor, slice] : entries_of(shard)) {
    parts.push_back({set,
                     {{tensor, slice.box, 0}},
                     [shard, begin = slice.file_offset](int64_t offset, std::span<float> out) {
                       shard->read_at(begin + offset * size_of(DType::f32),
                                      std::as_writable_bytes(out));
                     }});
  }
  return parts;
}

void TensorSets::add_shard(const std::shared_ptr<const Readable>& shard) {
  for (const auto& [name, tensor, slice] : entries_of(shard)) {
    std::shared_ptr<StoredTensors>& set = sets_[name];
    if (!set) set = std::make_shared<StoredTensors>();
    set->add(tensor, slice);
  }
}

int TensorSets::replicas() const {
  int count = 1;
  while (tensors(Storage::weights, count)) ++count;
  return count;
}

std::shared_ptr<const TensorSource> TensorSets::tensors(Storage storage, int replica) const {
  const auto found = sets_.find(tensor_set_name(storage, replica));
  return found == sets_.end() ? nullptr : found->second;
}

}  // namespace grappe
