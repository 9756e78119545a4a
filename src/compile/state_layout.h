// Where one rank keeps its part of the weights and of the optimizer's state.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compile/layout.h"
#include "ir/graph.h"
#include "optim/parameter_group.h"

namespace grappe {

// Parameters of one group that are gathered and reduced as one flat array: a block's, or those of a
// stage that tensor parallelism does not split. Ranges count elements from the bucket's start.
struct Bucket {
  struct Slot {
    int32_t parameter;
    Range range;
  };
  static constexpr int64_t kAlignment = 128;  // of slots and shards

  std::string name{};
  int32_t group = 0;
  bool is_of_own_experts = false;  // under expert parallelism, where other ranks have others
  Group sharded_over = Group::dp_shard;
  Shard mode = Shard::none;  // with this, the ranks of `sharded_over` each hold all of it
  std::vector<Slot> slots{};
  int64_t size = 0;
  Range shard{};              // what this rank updates
  Range held{};               // what it keeps of the weights between steps
  int64_t weights_begin = 0;  // of `held`, in its group's weights
  int64_t shard_begin = 0;    // of `shard`, in its group's other regions
  bool unsplit = false;       // all tensor ranks hold it, and each has a part of its gradient
  bool tied = false;          // both ends of the pipeline hold it
  bool is_copy = false;       // a duplicate: another tensor or pipeline rank counts and saves it

  Region weights() const { return {.kind = Region::Kind::weights, .index = group}; }
};

// The matrices of one named tensor that a rank holds parts of: one, or one for each projection of
// each of its experts. Offsets count from the bucket's start.
struct HeldMatrices {
  Shape shape;  // of each, whole
  int64_t count = 1;
  Range range{};
  // Where each box of a matrix is stored. Several matrices have one box each, stored in order.
  std::vector<std::pair<int64_t, Box>> boxes{};
};

// The name under which checkpoints keep the fp32 weights.
constexpr std::string_view kWeightsSet = "weights";

// A region that outlives a step.
struct StateRegion {
  Region region;
  DType type = DType::f32;
  int64_t bytes = 0;
  OptimizerState contents{.name = kWeightsSet, .starts_as_weights = true};
  bool is_frozen = false;

  // bf16 weights are cast from their master weights, and frozen ones are reloaded from the model.
  bool is_saved() const {
    return !is_frozen && (region.kind != Region::Kind::weights || type == DType::f32);
  }
};

class StateLayout {
 public:
  StateLayout(const Graph& graph, ParameterGroups groups, std::span<const int> stage_of_block,
              const Layout& layout, int rank);

  const Coordinates& coordinates() const { return at_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  int bucket_of(int32_t parameter) const { return locations_.at(parameter).bucket; }
  Range slot_of(int32_t parameter) const { return locations_.at(parameter).range; }
  const Parameter& parameter(int32_t index) const { return parameters_.at(index); }
  const ParameterGroup& group_of(const Bucket& bucket) const { return groups_.at(bucket.group); }

  const std::vector<StateRegion>& regions() const { return regions_; }
  // Where a trained group's fp32 weights are.
  Region master_region(int32_t group) const;
  // The element of `region` that holds element `index` of the bucket.
  static int64_t offset(const Region& region, const Bucket& bucket, int64_t index);

  // All that the rank keeps in the region.
  std::vector<TensorSlice> held_slices(const Region& region) const;
  // Those of one range of a bucket.
  void add_slices(const Region& region, const Bucket& bucket, Range range,
                  std::vector<TensorSlice>& out) const;
  // This rank's even share of a range, in whole units of the alignment.
  Range own_part(Range whole, Group among) const;
  // The part that this rank saves. Across the ranks of one optimizer step the slices cover each
  // tensor once, or with `in_each_replica` once in each replica. Outer state is covered once across
  // all ranks.
  std::vector<TensorSlice> saved_slices(const StateRegion& state, bool in_each_replica) const;
  // The elements of each of a slot's named tensors, and where the first lies in its tensor.
  std::vector<std::pair<Range, ops::TensorPosition>> tensors_in(const Bucket::Slot& slot) const;
  std::vector<HeldMatrices> matrices_in(const Bucket& bucket) const;
  // The part of the bucket's shard that no other rank of the step accounts for.
  Range counted_range(const Bucket& bucket) const;

 private:
  struct Location {
    int bucket = -1;
    Range range;
  };

  void fill_buckets(const Graph& graph, std::span<const int> stage_of_block);
  void lay_out_group(int32_t index, Shard shard);
  Range part_in_replica(const Bucket& bucket) const;

  std::vector<Parameter> parameters_;
  ParameterGroups groups_;
  Mesh mesh_;
  Coordinates at_;
  WeightSplit split_;
  std::vector<Bucket> buckets_;
  std::vector<Location> locations_;  // by parameter
  std::vector<StateRegion> regions_;
};

}  // namespace grappe
