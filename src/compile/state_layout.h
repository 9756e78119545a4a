#pragma once

#include <span>
#include <string>
#include <vector>

#include "compile/layout.h"
#include "ir/graph.h"

namespace grappe {

// A box of a named tensor, stored densely from an element offset.
struct TensorSlice {
  std::string name;
  Box box;
  int64_t offset = 0;
};

// Parameters that are gathered and reduced as one flat array: a block's, or those of a stage that
// tensor parallelism does not split. Ranges count elements from the bucket's start.
struct Bucket {
  struct Slot {
    int32_t parameter;
    Range range;
  };
  static constexpr int64_t kAlignment = 128;  // of slots and shards

  std::string name;
  std::vector<Slot> slots;
  int64_t size = 0;
  Range shard;                // what this rank updates
  Range held;                 // what it keeps of the weights between steps
  int64_t weights_begin = 0;  // of `held`, in Storage::weights
  int64_t shard_begin = 0;    // of `shard`, in the optimizer's storages
  bool unsplit = false;       // all tensor ranks hold it, and each has a part of its gradient
  bool tied = false;          // both ends of the pipeline hold it
  bool is_copy = false;       // another tensor or pipeline rank counts and saves it
};

// Where one rank keeps its share of the state.
class StateLayout {
 public:
  StateLayout(const Graph& graph, std::span<const int> stage_of_block, const Layout& layout,
              int rank);

  const std::vector<Bucket>& buckets() const { return buckets_; }
  int bucket_of(int32_t parameter) const { return place_of_.at(parameter).bucket; }
  Range slot_of(int32_t parameter) const { return place_of_.at(parameter).range; }
  const Parameter& parameter(int32_t index) const { return parameters_.at(index); }

  // Where the fp32 weights are.
  Storage master_storage() const {
    return type_ == DType::f32 ? Storage::weights : Storage::master;
  }
  DType type_of(Storage storage) const { return storage == Storage::weights ? type_ : DType::f32; }
  int64_t bytes(Storage storage) const;
  // The element of `storage` that holds element `index` of the bucket.
  static int64_t offset(Storage storage, const Bucket& bucket, int64_t index);

  // All that the rank keeps in the storage.
  std::vector<TensorSlice> held_slices(Storage storage) const;
  // The part that it saves. Over all ranks these cover each tensor once; over each replica's
  // ranks where `every_replica` is set.
  std::vector<TensorSlice> saved_slices(Storage storage, bool every_replica) const;
  // The part of the bucket's shard that no other replica accounts for.
  Range own_share(const Bucket& bucket, bool every_replica) const;

 private:
  struct Place {
    int bucket = -1;
    Range range;
  };
  void add_slices(Storage storage, const Bucket& bucket, Range range,
                  std::vector<TensorSlice>& out) const;

  std::vector<Parameter> parameters_;
  Layout layout_;
  Position at_;
  DType type_;
  std::vector<Bucket> buckets_;
  std::vector<Place> place_of_;
  int64_t weights_size_ = 0;
  int64_t shards_size_ = 0;
};

}  // namespace grappe
