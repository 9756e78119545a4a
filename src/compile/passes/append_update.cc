// Has each parameter group's optimizer emit its instructions, around the commit point.
#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

// One range of a bucket's shard.
class BucketShard : public ParameterShard {
 public:
  // `gradient` is that of the bucket's whole shard.
  BucketShard(Program& program, const StateLayout& state, const Bucket& bucket, Range range,
              const View& gradient, bool decays, const ops::TensorPosition& position = {})
      : program_(program),
        state_(state),
        bucket_(bucket),
        range_(range),
        gradient_(gradient),
        decays_(decays),
        position_(position) {}

  View gradient() override { return gradient_of(range_); }
  View counted_gradient() override {
    return gradient_of(range_.intersect(state_.counted_range(bucket_)));
  }
  View master_weights() override {
    return view_in(state_.master_region(bucket_.group), DType::f32);
  }
  std::optional<View> cast_weights() override {
    const DType type = state_.group_of(bucket_).type;
    if (type == DType::f32) return std::nullopt;
    return view_in(bucket_.weights(), type);
  }
  View state(const OptimizerState& state) override {
    return view_in(
        {.kind = Region::Kind::optimizer_state, .index = bucket_.group, .name = state.name},
        state.type);
  }
  bool decays() const override { return decays_; }
  ops::TensorPosition position() const override { return position_; }

 private:
  View gradient_of(Range range) const {
    return gradient_.elements(range.shifted(-bucket_.shard.begin));
  }
  View view_in(const Region& region, DType type) {
    return program_.stored(region, StateLayout::offset(region, bucket_, range_.begin),
                           {1, range_.size()}, type);
  }

  Program& program_;
  const StateLayout& state_;
  const Bucket& bucket_;
  Range range_;
  View gradient_;
  bool decays_;
  ops::TensorPosition position_;
};

// One shard for each slot, since the padding between slots holds no gradient, or for each of its
// tensors if the state is rounded. Those above `max_size` are cut. A frozen bucket has none.
std::vector<BucketShard> shards_of(Program& program, const StateLayout& state, const Bucket& bucket,
                                   const View& gradient, int64_t max_size = INT64_MAX) {
  std::vector<BucketShard> shards;
  const ParameterGroup& group = state.group_of(bucket);
  if (!group.trains()) return shards;
  const bool is_rounded = std::ranges::any_of(
      group.optimizer->state(), [](const OptimizerState& each) { return each.type != DType::f32; });
  for (const Bucket::Slot& slot : bucket.slots) {
    const auto add = [&](Range whole, ops::TensorPosition position) {
      for (Range rest = whole.intersect(bucket.shard); !rest.empty();) {
        const Range range{rest.begin, rest.begin + std::min(rest.size(), max_size)};
        position.first = range.begin - whole.begin;
        shards.emplace_back(program, state, bucket, range, gradient,
                            state.parameter(slot.parameter).decays(), position);
        rest.begin = range.end;
      }
    };
    if (!is_rounded) {
      add(slot.range, {});
      continue;
    }
    for (const auto& [range, position] : state.tensors_in(slot)) add(range, position);
  }
  return shards;
}

// Under Shard::optimizer each rank holds all weights, and has updated only its shard of them.
void gather_updated_weights(Program& program, const StateLayout& state, const Bucket& bucket) {
  const ParameterGroup& group = state.group_of(bucket);
  if (bucket.mode != Shard::optimizer || !group.trains()) return;
  const View whole =
      program.stored(bucket.weights(), bucket.weights_begin, {1, bucket.size}, group.type);
  program.instructions.push_back(
      {.op = ops::AllGather{bucket.sharded_over},
       .inputs = {whole.elements(bucket.shard).in_rows_of(Bucket::kAlignment)},
       .outputs = {whole.in_rows_of(Bucket::kAlignment)}});
}

}  // namespace

void append_update(Program& program, std::span<const View> gradients, const Layout& layout,
                   const StateLayout& state) {
  const std::vector<Bucket>& buckets = state.buckets();
  // In the order in which the backward pass completes them.
  for (size_t i = buckets.size(); i-- > 0;) {
    for (BucketShard& shard : shards_of(program, state, buckets[i], gradients[i]))
      state.group_of(buckets[i]).optimizer->prepare(shard, layout.mesh, program);
  }
  if (span_of(layout.mesh, Group::step) > 1) {
    std::vector sums = {program.totals()};
    if (program.expert_loads.size() > 0)
      sums.push_back(program.stored(kExpertLoads, 0, program.expert_loads, DType::i64));
    for (const View& sum : sums)
      program.instructions.push_back({.op = ops::AllReduce{Group::step}, .outputs = {sum}});
  }
  program.instructions.push_back({ops::Commit{}});
  // Offloaded state passes through the device in pieces. The update is elementwise, so its bits
  // stay.
  const int64_t max_size = layout.offload == Offload::none ? INT64_MAX : int64_t{1} << 24;
  for (size_t i = 0; i < buckets.size(); ++i) {
    for (BucketShard& shard : shards_of(program, state, buckets[i], gradients[i], max_size))
      state.group_of(buckets[i]).optimizer->apply(shard, program);
    gather_updated_weights(program, state, buckets[i]);
  }
}

void defer_weight_gathers(Program& program, const Layout& layout) {
  std::vector<Instruction>& all = program.instructions;
  const auto is_commit = [](const Instruction& each) { return each.op.is<ops::Commit>(); };
  const auto is_gather = [](const Instruction& each) { return each.op.is<ops::AllGather>(); };
  auto first = std::find_if(std::ranges::find_if(all, is_commit), all.end(), is_gather);
  if (first == all.end()) return;
  // Offloaded weights are copied back after their gather, so the update would wait for peers.
  if (layout.offload != Offload::all) ++first;
  // The buckets are in the order of their first use.
  const auto deferred = std::stable_partition(first, all.end(), std::not_fn(is_gather));
  std::ranges::rotate(all, deferred);
}

Program weight_gathers(const StateLayout& state) {
  Program program;
  for (const Bucket& bucket : state.buckets()) gather_updated_weights(program, state, bucket);
  return program;
}

Program outer_step(const Layout& layout, const StateLayout& state) {
  Program program;
  const auto for_each_bucket = [&](const auto& visit) {
    for (const Bucket& bucket : state.buckets()) {
      const ParameterGroup& group = state.group_of(bucket);
      if (!group.trains() || group.optimizer->outer() == nullptr) continue;
      BucketShard shard(program, state, bucket, bucket.shard, {}, false);
      visit(*group.optimizer->outer(), bucket, shard);
    }
  };
  for_each_bucket([&](const Optimizer& outer, const Bucket& /*bucket*/, BucketShard& shard) {
    outer.prepare(shard, layout.mesh, program);
  });
  for_each_bucket([&](const Optimizer& outer, const Bucket& bucket, BucketShard& shard) {
    outer.apply(shard, program);
    gather_updated_weights(program, state, bucket);
  });
  return program;
}

}  // namespace grappe
