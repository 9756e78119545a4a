#pragma once

#include <map>

#include "checkpoint/resharding.h"

// A shard is one rank's part of the state, as safetensors. Checkpoints are made of shards, and so
// are the copies that are kept in memory.

namespace grappe {

// The name under which one set of tensors is kept. Replicas that train apart each have weights and
// moments of their own.
std::string tensor_set_name(Storage storage, int replica);

// One rank's part of one set. `read` fills fp32 elements from a piece's offset on.
struct TensorSetPart {
  std::string set;
  std::vector<TensorSlice> pieces;
  std::function<void(int64_t offset, std::span<float>)> read;
};

// The elements of the pieces follow it, in their order.
std::string shard_header(std::span<const TensorSetPart> parts);
// Those elements, a megabyte at a time.
using ChunkSink =
    std::function<void(const TensorSetPart&, const TensorSlice&, std::span<const float>)>;
void for_each_chunk(std::span<const TensorSetPart> parts, const ChunkSink& sink);
// The shard's contents, to be written again.
std::vector<TensorSetPart> parts_of_shard(const std::shared_ptr<const Readable>& shard);

// The state that some shards make up.
class TensorSets {
 public:
  void add_shard(const std::shared_ptr<const Readable>& shard);

  // The replicas that have tensors of their own; at least 1.
  int replicas() const;
  // Null where there is no such set.
  std::shared_ptr<const TensorSource> tensors(Storage storage, int replica = 0) const;

 private:
  std::map<std::string, std::shared_ptr<StoredTensors>> sets_;
};

}  // namespace grappe
