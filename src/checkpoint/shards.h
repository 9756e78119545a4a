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

#include <optional>
#include <set>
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
// The name of a slice's entry in that header.
std::string entry_name(const std::string& set, const TensorSlice& slice);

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

struct OpenedShard {
  std::shared_ptr<const Readable> file;
  std::vector<ShardSlice> slices;
};

// The shards of a checkpoint or a snapshot, which are opened one by one.
struct ShardSource {
  int count = 0;
  std::function<OpenedShard(int number)> open{};  // any thread may call it
  int concurrency = 1;                            // see TensorSource
  // Whether each replica's ranks would find their whole part in one shard.
  bool has_whole_replicas = false;
};

// Which sets a saved state has.
struct SavedSets {
  std::set<std::string> names{};

  // The set from which that DiLoCo replica loads `contents`; nullopt if those start as zeros.
  std::optional<std::string> source_of(const OptimizerState& contents, int replica) const;
};

// The state that some shards make up.
class ShardedState {
 public:
  void add_shard(const OpenedShard& shard, int concurrency = 1);

  SavedSets sets() const;
  // Null where there is no such set.
  std::shared_ptr<const TensorSource> tensors(std::string_view set) const;
  std::shared_ptr<const TensorSource> weights() const { return tensors(kWeightsSet); }

 private:
  std::map<std::string, std::shared_ptr<StoredTensors>, std::less<>> sets_;
};

}  // namespace grappe
