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

// Runs of a bucket that an optimizer may treat alike. They leave out the padding between slots,
// which holds no gradient.
std::vector<std::pair<Range, BucketShard::Tensor>> runs_of(const StateLayout& state,
                                                           const Bucket& bucket) {
  std::vector<std::pair<Range, BucketShard::Tensor>> runs;
  const Optimizer& optimizer = *state.group_of(bucket).optimizer;
  if (optimizer.matrix_transform() != nullptr) {
    for (const HeldMatrices& held : state.matrices_in(bucket))
      runs.push_back({held.range, {.decays = true, .matrix = held.shape}});
    return runs;
  }
  const bool is_rounded = std::ranges::any_of(
      optimizer.state(), [](const OptimizerState& each) { return each.type != DType::f32; });
  for (const Bucket::Slot& slot : bucket.slots) {
    const bool decays = state.parameter(slot.parameter).decays();
    if (!is_rounded) {
      runs.push_back({slot.range, {.decays = decays}});
      continue;
    }
    for (const auto& [range, position] : state.tensors_in(slot))
      runs.push_back({range, {.decays = decays, .position = position}});
  }
  return runs;
}

// This rank's parts of those runs. Those above `max_size` are cut. A frozen bucket has none.
std::vector<BucketShard> shards_of(Program& program, const StateLayout& state, const Bucket& bucket,
                                   const BucketViews& views, int64_t max_size = INT64_MAX) {
  std::vector<BucketShard> shards;
  if (!state.group_of(bucket).trains()) return shards;
  for (auto [whole, tensor] : runs_of(state, bucket)) {
    for (Range rest = whole.intersect(bucket.shard); !rest.empty();) {
      const Range range{rest.begin, rest.begin + std::min(rest.size(), max_size)};
      tensor.position.first = range.begin - whole.begin;
      shards.emplace_back(program, state, bucket, range, views, tensor);
      rest.begin = range.end;
    }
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
  std::vector<BucketViews> views;
  for (const View& gradient : gradients) views.push_back({gradient});
  // In the order in which the backward pass completes them.
  for (size_t i = buckets.size(); i-- > 0;) {
    for (BucketShard& shard : shards_of(program, state, buckets[i], views[i]))
      state.group_of(buckets[i]).optimizer->prepare(shard, layout.mesh, program);
  }
  if (span_of(layout.mesh, Group::step) > 1) {
    std::vector sums = {program.totals()};
    if (program.expert_loads.size() > 0)
      sums.push_back(program.stored(kExpertLoads, 0, program.expert_loads, DType::i64));
    for (const View& sum : sums)
      program.instructions.push_back({.op = ops::AllReduce{Group::step}, .outputs = {sum}});
  }
  transform_matrices(program, views, layout, state);
  program.instructions.push_back({ops::Commit{}});
  // Offloaded state passes through the device in pieces. The update is elementwise, so its bits
  // stay.
  const int64_t max_size = layout.offload == Offload::none ? INT64_MAX : int64_t{1} << 24;
  for (size_t i = 0; i < buckets.size(); ++i) {
    for (BucketShard& shard : shards_of(program, state, buckets[i], views[i], max_size))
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
      BucketShard shard(program, state, bucket, bucket.shard, {}, {});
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
