// Packs parameters into buckets, shards those, and maps flat ranges back to named tensors.
#include "compile/state_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/hash.h"

namespace grappe {
namespace {

struct Use {
  int first_block = -1;
  int last_block = -1;
};

std::vector<Use> find_uses(const Graph& graph) {
  std::vector<Use> uses(graph.parameters.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (graph.values[input].region.kind != Region::Kind::weights) continue;
      Use& use = uses[graph.values[input].parameter];
      if (use.first_block < 0) use.first_block = node.block;
      use.last_block = std::max(use.last_block, node.block);
    }
  }
  return uses;
}

std::vector<std::pair<const NamedTensor*, Box>> boxes_of(const Parameter& parameter,
                                                         const WeightSplit& split) {
  std::vector<std::pair<const NamedTensor*, Box>> all;
  for (const NamedTensor& part : parameter.parts) {
    for (const Box& box : parameter.local_boxes(part, split)) all.emplace_back(&part, box);
  }
  return all;
}

}  // namespace

StateLayout::StateLayout(const Graph& graph, ParameterGroups groups,
                         std::span<const int> stage_of_block, const Layout& layout, int rank)
    : parameters_(graph.parameters),
      groups_(std::move(groups)),
      mesh_(layout.mesh),
      at_(layout.coordinates(rank)),
      split_{.tensor_degree = mesh_.tensor,
             .tensor_rank = at_.tensor,
             .expert_degree = mesh_.expert,
             .expert_rank = layout.expert_rank(at_)},
      locations_(graph.parameters.size()) {
  fill_buckets(graph, stage_of_block);
  for (int32_t index = 0; index < std::ssize(groups_); ++index) lay_out_group(index, layout.shard);
}

void StateLayout::fill_buckets(const Graph& graph, std::span<const int> stage_of_block) {
  const std::vector<Use> uses = find_uses(graph);
  for (int32_t index = 0; index < std::ssize(parameters_); ++index) {
    const Parameter& parameter = parameters_[index];
    const Use& use = uses[index];
    const int first_rank = stage_of_block[use.first_block] % mesh_.pipeline;
    const int last_rank = stage_of_block[use.last_block] % mesh_.pipeline;
    if (at_.pipeline != first_rank && at_.pipeline != last_rank) continue;

    const bool unsplit = parameter.split == Placement::replicated;
    const bool is_duplicate = (unsplit && at_.tensor != 0) || at_.pipeline != first_rank;
    // What is used in two blocks may be tied, which a bucket is as a whole.
    const bool joins_stage = unsplit && use.first_block == use.last_block;
    const std::string name = joins_stage ? fmt::format("stage{}", stage_of_block[use.first_block])
                                         : fmt::format("block{}", use.first_block);
    const bool is_of_own_experts = parameter.is_of_experts() && mesh_.expert > 1;
    auto bucket = std::ranges::find_if(buckets_, [&](const Bucket& each) {
      return each.name == name && each.group == parameter.group && each.unsplit == unsplit &&
             each.is_of_own_experts == is_of_own_experts;
    });
    if (bucket == buckets_.end()) {
      const Group sharded_over =
          is_of_own_experts ? Group::expert_shard : groups_.at(parameter.group).sharded_over;
      bucket = buckets_.insert(buckets_.end(), {.name = name,
                                                .group = parameter.group,
                                                .is_of_own_experts = is_of_own_experts,
                                                .sharded_over = sharded_over,
                                                .unsplit = unsplit,
                                                .tied = first_rank != last_rank,
                                                .is_copy = is_duplicate});
    }
    const int64_t size =
        parameter.local_shape(split_).size() / values_per_element(groups_.at(parameter.group).type);
    const Range range{bucket->size, bucket->size + size};
    bucket->slots.push_back({index, range});
    bucket->size = round_up(range.end, Bucket::kAlignment);
    locations_[index] = {static_cast<int>(bucket - buckets_.begin()), range};
  }
}

void StateLayout::lay_out_group(int32_t index, Shard shard) {
  const ParameterGroup& group = groups_[index];
  int64_t held_size = 0;
  int64_t shard_size = 0;
  for (Bucket& bucket : buckets_) {
    if (bucket.group != index) continue;
    // NCCL gathers and scatters equal shards in one ring, and unequal ones one by one.
    const int ranks = span_of(mesh_, bucket.sharded_over);
    bucket.size = round_up(bucket.size, Bucket::kAlignment * ranks);
    bucket.mode = ranks > 1 ? shard : Shard::none;
    const Range whole{0, bucket.size};
    bucket.shard = bucket.mode == Shard::none ? whole : part_in_replica(bucket);
    bucket.held = bucket.mode == Shard::all ? bucket.shard : whole;
    bucket.weights_begin = held_size;
    bucket.shard_begin = shard_size;
    held_size += bucket.held.size();
    shard_size += bucket.shard.size();
  }

  regions_.push_back({.region = {.kind = Region::Kind::weights, .index = index},
                      .type = group.type,
                      .bytes = held_size * size_of(group.type),
                      .is_frozen = !group.trains()});
  if (!group.trains()) return;
  if (group.type != DType::f32)
    regions_.push_back({.region = master_region(index), .bytes = shard_size * size_of(DType::f32)});
  for (const OptimizerState& state : group.optimizer->state()) {
    const Region region{.kind = Region::Kind::optimizer_state, .index = index, .name = state.name};
    regions_.push_back({.region = region,
                        .type = state.type,
                        .bytes = shard_size * size_of(state.type),
                        .contents = state});
  }
}

Region StateLayout::master_region(int32_t group) const {
  const bool is_fp32 = groups_.at(group).type == DType::f32;
  return {.kind = is_fp32 ? Region::Kind::weights : Region::Kind::master, .index = group};
}

int64_t StateLayout::offset(const Region& region, const Bucket& bucket, int64_t index) {
  if (region.kind == Region::Kind::weights) return bucket.weights_begin + index - bucket.held.begin;
  return bucket.shard_begin + index - bucket.shard.begin;
}

Range StateLayout::own_part(Range whole, Group among) const {
  return split_evenly(whole.size() / Bucket::kAlignment, span_of(mesh_, among),
                      index_in(mesh_, among, at_))
      .scaled(Bucket::kAlignment)
      .shifted(whole.begin);
}

Range StateLayout::part_in_replica(const Bucket& bucket) const {
  return own_part({0, bucket.size}, bucket.sharded_over);
}

Range StateLayout::counted_range(const Bucket& bucket) const {
  if (bucket.is_copy) return {};
  return own_part(part_in_replica(bucket), group_of(bucket).replicated_over);
}

// A flat range covers at most three rectangles of a tensor: the end of a row, whole rows, and the
// start of a row.
void StateLayout::add_slices(const Region& region, const Bucket& bucket, Range range,
                             std::vector<TensorSlice>& out) const {
  const int64_t values = values_per_element(group_of(bucket).type);
  for (const Bucket::Slot& slot : bucket.slots) {
    int64_t box_begin = slot.range.begin;
    for (auto [part, box] : boxes_of(parameters_[slot.parameter], split_)) {
      box.columns = {box.columns.begin / values, box.columns.end / values};
      const int64_t width = box.columns.size();
      Range remaining = range.shifted(-box_begin).intersect({0, box.size()});
      while (!remaining.empty()) {
        const int64_t row = remaining.begin / width;
        const int64_t column = remaining.begin % width;
        const int64_t rows = column == 0 ? std::max<int64_t>(1, remaining.size() / width) : 1;
        const int64_t columns = std::min(width - column, remaining.size());
        out.push_back(
            {.name = part->name,
             .box = {Range{row, row + rows}.shifted(box.rows.begin),
                     Range{column, column + columns}.shifted(box.columns.begin).scaled(values)},
             .offset = offset(region, bucket, box_begin + remaining.begin)});
        remaining.begin += rows * columns;
      }
      box_begin += box.size();
    }
  }
}

std::vector<std::pair<Range, ops::TensorPosition>> StateLayout::tensors_in(
    const Bucket::Slot& slot) const {
  std::vector<std::pair<Range, ops::TensorPosition>> tensors;
  int64_t begin = slot.range.begin;
  for (const auto& [part, box] : boxes_of(parameters_[slot.parameter], split_)) {
    ops::TensorPosition position{
        .tensor_key = static_cast<uint32_t>(hash_of(part->name)),
        .origin = box.rows.begin * part->shape.columns + box.columns.begin};
    if (box.columns.size() < part->shape.columns) {
      position.box_columns = box.columns.size();
      position.tensor_columns = part->shape.columns;
    }
    tensors.emplace_back(Range{begin, begin + box.size()}, position);
    begin += box.size();
  }
  return tensors;
}

std::vector<HeldMatrices> StateLayout::matrices_in(const Bucket& bucket) const {
  std::vector<HeldMatrices> all;
  for (const Bucket::Slot& slot : bucket.slots) {
    const Parameter& parameter = parameters_[slot.parameter];
    int64_t begin = slot.range.begin;
    for (NamedTensor matrix : parameter.parts) {
      const int64_t experts = std::exchange(matrix.experts, 0);
      HeldMatrices held;
      if (experts > 0) {
        matrix.shape.rows /= experts * matrix.projections;
        held.count = experts / split_.expert_degree * matrix.projections;
      }
      held.shape = matrix.shape;
      held.range.begin = begin;
      for (const Box& box : parameter.local_boxes(matrix, split_)) {
        held.boxes.emplace_back(begin, box);
        begin += held.count * box.size();
      }
      held.range.end = begin;
      all.push_back(std::move(held));
    }
  }
  return all;
}

std::vector<TensorSlice> StateLayout::held_slices(const Region& region) const {
  std::vector<TensorSlice> slices;
  for (const Bucket& bucket : buckets_) {
    if (bucket.group != region.index) continue;
    add_slices(region, bucket, region.kind == Region::Kind::weights ? bucket.held : bucket.shard,
               slices);
  }
  return slices;
}

std::vector<TensorSlice> StateLayout::saved_slices(const StateRegion& state,
                                                   bool in_each_replica) const {
  std::vector<TensorSlice> slices;
  for (const Bucket& bucket : buckets_) {
    if (bucket.group != state.region.index || bucket.is_copy) continue;
    Range range = in_each_replica ? part_in_replica(bucket) : counted_range(bucket);
    if (state.contents.is_outer) range = own_part(range, Group::diloco);
    add_slices(state.region, bucket, range, slices);
  }
  return slices;
}

}  // namespace grappe
