#include "compile/state_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace grappe {
namespace {

struct Use {
  int first_block = -1;
  int last_block = -1;
};

std::vector<Use> find_uses(const Graph& graph) {
  std::vector<Use> uses(graph.parameters.size());
  for (const Op& op : graph.ops) {
    for (const ValueId input : op.inputs) {
      if (graph.values[input].storage != Storage::weights) continue;
      Use& use = uses[graph.values[input].parameter];
      if (use.first_block < 0) use.first_block = op.block;
      use.last_block = std::max(use.last_block, op.block);
    }
  }
  return uses;
}

Range aligned_part(Range whole, int parts, int index) {
  return split_evenly(whole.size() / Bucket::kAlignment, parts, index)
      .scaled(Bucket::kAlignment)
      .shifted(whole.begin);
}

}  // namespace

StateLayout::StateLayout(const Graph& graph, std::span<const int> stage_of_block,
                         const Layout& layout, int rank)
    : parameters_(graph.parameters),
      layout_(layout),
      at_(layout.position(rank)),
      type_(layout.type),
      place_of_(graph.parameters.size()) {
  const std::vector<Use> uses = find_uses(graph);
  for (int32_t index = 0; index < std::ssize(parameters_); ++index) {
    const Use& use = uses[index];
    const int first_rank = stage_of_block[use.first_block] % layout.pipeline;
    const int last_rank = stage_of_block[use.last_block] % layout.pipeline;
    if (at_.pipeline != first_rank && at_.pipeline != last_rank) continue;

    const bool unsplit = parameters_[index].split == Split::none;
    const std::string name = unsplit ? fmt::format("stage{}", stage_of_block[use.first_block])
                                     : fmt::format("block{}", use.first_block);
    auto bucket = std::ranges::find(buckets_, name, &Bucket::name);
    if (bucket == buckets_.end()) {
      bucket = buckets_.emplace(buckets_.end());
      bucket->name = name;
      bucket->unsplit = unsplit;
      bucket->tied = first_rank != last_rank;
      bucket->is_copy = (unsplit && at_.tensor != 0) || at_.pipeline != first_rank;
    }
    const int64_t size = parameters_[index].local_shape(layout.tensor, at_.tensor).size();
    const Range range{bucket->size, bucket->size + size};
    bucket->slots.push_back({index, range});
    bucket->size = round_up(range.end, Bucket::kAlignment);
    place_of_[index] = {static_cast<int>(bucket - buckets_.begin()), range};
  }

  for (Bucket& bucket : buckets_) {
    // NCCL gathers and scatters equal shards in one ring, and unequal ones one by one.
    bucket.size = round_up(bucket.size, Bucket::kAlignment * layout.shard_group);
    bucket.shard = aligned_part({0, bucket.size}, layout.shard_group, at_.shard);
    bucket.held = layout.shard == Shard::all ? bucket.shard : Range{0, bucket.size};
    bucket.weights_begin = std::exchange(weights_size_, weights_size_ + bucket.held.size());
    bucket.shard_begin = std::exchange(shards_size_, shards_size_ + bucket.shard.size());
  }
}

int64_t StateLayout::bytes(Storage storage) const {
  return (storage == Storage::weights ? weights_size_ : shards_size_) * size_of(type_of(storage));
}

int64_t StateLayout::offset(Storage storage, const Bucket& bucket, int64_t index) {
  return storage == Storage::weights ? bucket.weights_begin + index - bucket.held.begin
                                     : bucket.shard_begin + index - bucket.shard.begin;
}

Range StateLayout::own_share(const Bucket& bucket, bool every_replica) const {
  if (bucket.is_copy) return {};
  return every_replica ? bucket.shard : aligned_part(bucket.shard, layout_.replicas, at_.replica);
}

// A flat range cuts a box into at most three: the rest of a row, whole rows, the start of a row.
void StateLayout::add_slices(Storage storage, const Bucket& bucket, Range range,
                             std::vector<TensorSlice>& out) const {
  for (const Bucket::Slot& slot : bucket.slots) {
    const Parameter& parameter = parameters_[slot.parameter];
    int64_t part_begin = slot.range.begin;
    for (const NamedTensor& part : parameter.parts) {
      const Box box = parameter.local_box(part, layout_.tensor, at_.tensor);
      const int64_t width = box.columns.size();
      Range left = range.shifted(-part_begin).intersect({0, box.size()});
      while (!left.empty()) {
        const int64_t row = left.begin / width;
        const int64_t column = left.begin % width;
        const int64_t rows = column == 0 ? std::max<int64_t>(1, left.size() / width) : 1;
        const int64_t columns = std::min(width - column, left.size());
        out.push_back({part.name,
                       {Range{row, row + rows}.shifted(box.rows.begin),
                        Range{column, column + columns}.shifted(box.columns.begin)},
                       offset(storage, bucket, part_begin + left.begin)});
        left.begin += rows * columns;
      }
      part_begin += box.size();
    }
  }
}

std::vector<TensorSlice> StateLayout::held_slices(Storage storage) const {
  std::vector<TensorSlice> pieces;
  for (const Bucket& bucket : buckets_) {
    add_slices(storage, bucket, storage == Storage::weights ? bucket.held : bucket.shard, pieces);
  }
  return pieces;
}

std::vector<TensorSlice> StateLayout::saved_slices(Storage storage, bool every_replica) const {
  std::vector<TensorSlice> pieces;
  for (const Bucket& bucket : buckets_) {
    add_slices(storage, bucket, own_share(bucket, every_replica), pieces);
  }
  return pieces;
}

}  // namespace grappe
