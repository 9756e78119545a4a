// A shard is one rank's part of the state, as a safetensors file of fp32 slices. Checkpoints are
// made of shards, and so are snapshots in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/resharding.h"
#include "compile/state_layout.h"

namespace grappe {

// A set is the weights, or one tensor of the optimizer's state, for all parameters. Each DiLoCo
// replica has sets of its own.
std::string tensor_set_name(std::string_view name, int replica);

// One rank's part of one set. `read` fills fp32 elements from a piece's offset on.
struct StatePart {
  std::string set;
  std::vector<TensorSlice> slices;
  std::function<void(int64_t offset, std::span<float>)> read;
};

// The safetensors header. In the file, the slices' elements follow it in order.
std::string shard_header(std::span<const StatePart> parts);
// Receives the slices' elements, a megabyte at a time.
using ChunkSink = std::function<void(const StatePart&, const TensorSlice&, std::span<const float>)>;
void for_each_chunk(std::span<const StatePart> parts, const ChunkSink& sink);
// A rectangle of one tensor, and where in its shard it lies.
struct ShardSlice {
  std::string set;
  std::string tensor;
  Box box;
  int64_t file_offset = 0;
};

// For a shard that is about to be written with that header.
std::vector<ShardSlice> slices_of_parts(std::span<const StatePart> parts, int64_t header_bytes);
std::vector<ShardSlice> slices_in_header(const Readable& shard);
// The shard's contents, to be written again.
std::vector<StatePart> parts_of_shard(const std::shared_ptr<const Readable>& shard);

// The state that some shards make up.
class ShardedState {
 public:
  void add_shard(const std::shared_ptr<const Readable>& shard, std::span<const ShardSlice> slices);

  // The DiLoCo replicas that have tensors of their own; at least 1.
  int replicas() const;
  // Null where there is no such set.
  std::shared_ptr<const TensorSource> tensors(std::string_view name, int replica = 0) const;
  std::shared_ptr<const TensorSource> weights() const { return tensors(kWeightsSet); }

 private:
  std::map<std::string, std::shared_ptr<StoredTensors>> sets_;
};

}  // namespace grappe
