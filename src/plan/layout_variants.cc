// For given tensor, pipeline and context degrees, enumerates the other choices of a layout.
#include <ranges>

#include "compile/passes/graph_passes.h"
#include "plan/search_space.h"
#include "plan/slow_paths.h"

namespace grappe {
namespace {

std::vector<int> micro_batch_sizes(const SearchSpace& space, Degrees d, int expert) {
  if (space.constraints.micro_batch)
    return {static_cast<int>(std::min<int64_t>(*space.constraints.micro_batch, space.work.batch))};
  int64_t tokens = space.device.micro_batch_tokens;
  // Frozen weights have no gradient to add up in each micro-batch, so small ones cost little.
  if (space.work.lora) tokens = space.device.micro_batch_tokens / 2;
  // Pairs fill a varying number of sequences, so a step's last micro-batch is mostly partial.
  if (space.work.dpo_beta) tokens = space.device.micro_batch_tokens / 4;
  // Each expert gets only some of the tokens, and needs enough to make up for reading its
  // weights.
  if (const ExpertsSpec* experts = space.work.model.experts()) {
    const int sources = space.constraints.exact ? 1 : expert;
    tokens *= std::clamp(experts->router.experts / experts->router.choices / sources, 1, 4);
  }
  const int64_t max_size = std::max<int64_t>(1, tokens * d.context / space.work.seq_len);
  // In exact mode the size must not depend on the worker count. It leaves enough micro-batches
  // for eight data-parallel ranks.
  const int count_per_rank = d.pipeline > 1 ? 4 * d.pipeline : 1;
  const int64_t target_count =
      space.constraints.exact ? 8 : int64_t{space.data_degree(d)} * count_per_rank;
  const int64_t sequences =
      space.constraints.exact ? space.work.batch : ceil_div(space.work.batch, space.data_degree(d));
  std::vector<int> sizes;
  for (int64_t size = std::min(max_size, ceil_div(space.work.batch, target_count)); size >= 1;
       size /= 2) {
    // Skip sizes whose padding adds more than an eighth to the work.
    while ((round_up(sequences, size) - sequences) * 8 > sequences) --size;
    sizes.push_back(static_cast<int>(ceil_div(sequences, ceil_div(sequences, size))));
  }
  return sizes;
}

// The sharding modes to try, each with the size of its shard groups, which are multiples of
// `unit`.
std::vector<std::pair<Shard, int>> shardings(const SearchSpace& space, int ranks, int unit) {
  const int group = space.fixed_shard_group() > 0 ? space.fixed_shard_group() : ranks;
  if (group == 1 || space.requested.shard_group == 1 || !space.work.trains() ||
      space.requested.shard == Shard::none)
    return {{Shard::none, unit}};
  if (space.requested.shard) return {{*space.requested.shard, group}};
  std::vector<std::pair<Shard, int>> options = {{Shard::optimizer, group}, {Shard::all, group}};
  if (space.fixed_shard_group() > 0) return options;
  const std::vector<int> sizes = divisors_of(ranks);
  for (const int smaller : sizes | std::views::reverse) {
    if (smaller > 1 && smaller < ranks && smaller % unit == 0)
      options.insert(options.end(), {{Shard::optimizer, smaller}, {Shard::all, smaller}});
  }
  options.emplace_back(Shard::none, unit);
  return options;
}

std::vector<int> expert_degrees(const SearchSpace& space, Degrees d) {
  if (space.requested.expert || space.work.model.experts() == nullptr)
    return {space.requested.expert.value_or(1)};
  std::vector<int> degrees = divisors_of(std::gcd(space.token_ranks(d), space.fixed_shard_group()));
  std::erase_if(degrees, [&](int degree) { return !space.divides_experts(degree); });
  return degrees;
}

// Two chunks overlap with each other, and more make the buffers for the worst routing smaller.
// The bits of exact mode would depend on them, and in decoding those of a row on its place.
int expert_chunks(const SearchSpace& space, const Layout& layout) {
  if (layout.mesh.expert == 1 || layout.exact || space.work.decoding) return 1;
  const ops::Router& router = space.work.model.experts()->router;
  const int64_t tokens = ceil_div(layout.micro_batch * space.work.seq_len, layout.mesh.context);
  const int64_t worst_rows = tokens * std::min(layout.mesh.expert * router.choices, router.experts);
  const int64_t budget = space.device.memory_bytes > 0 ? space.device.memory_bytes / 32 : 32 << 20;
  return static_cast<int>(std::clamp<int64_t>(
      ceil_div(worst_rows * space.work.model.hidden * size_of(layout.type), budget), 2, 8));
}

std::vector<PipelineSchedule> schedules(const SearchSpace& space, int pipeline,
                                        Recompute recompute) {
  using enum PipelineSchedule;
  if (pipeline == 1) return {one_f_one_b};
  if (space.requested.schedule || !space.work.trains())
    return {space.requested.schedule.value_or(one_f_one_b)};
  std::vector all = {one_f_one_b};
  // Deferred weight gradients would keep all recomputed activations alive.
  if (recompute == Recompute::none) all.push_back(zero_bubble);
  if (2 * pipeline <= max_stages(space.graph)) all.push_back(interleaved);
  return all;
}

// Doubling each rank's stages halves the bubble, and doubles the transfers.
bool gains_from_more_stages(const SearchSpace& space, const Layout& layout) {
  constexpr int kMaxInterleaving = 8;
  const int depth = layout.mesh.pipeline;
  if (layout.schedule != PipelineSchedule::interleaved || depth < 4) return false;
  const int turns = layout.interleaving * layout.micro_batches(space.work.batch, {});
  const bool has_large_bubble = 16 * (depth - 1) > turns;
  return has_large_bubble && layout.interleaving < kMaxInterleaving &&
         2 * layout.stages() <= max_stages(space.graph);
}

void add_shardings(const SearchSpace& space, Degrees d, Layout layout,
                   std::vector<Layout>& layouts) {
  for (const auto& [shard, group] :
       shardings(space, space.token_ranks(d), layout.exchanging_ranks())) {
    layout.shard = shard;
    layout.mesh.dp_shard = group;
    (space.work.has_outer_step() ? layout.mesh.diloco : layout.mesh.dp_replicate) =
        space.token_ranks(d) / group;
    for (const int micro_batch : micro_batch_sizes(space, d, layout.mesh.expert)) {
      layout.micro_batch = micro_batch;
      layout.expert_chunks = expert_chunks(space, layout);
      for (const PipelineSchedule schedule : schedules(space, d.pipeline, layout.recompute)) {
        layout.schedule = schedule;
        layout.interleaving = 2;
        layouts.push_back(layout);
        while (gains_from_more_stages(space, layout)) {
          layout.interleaving *= 2;
          layouts.push_back(layout);
        }
      }
    }
  }
}

}  // namespace

void add_variants(const SearchSpace& space, Degrees degrees, std::vector<Layout>& layouts) {
  Layout layout;
  layout.mesh.tensor = degrees.tensor;
  layout.mesh.pipeline = degrees.pipeline;
  layout.mesh.context = degrees.context;
  layout.exact = space.constraints.exact;
  layout.offload = space.requested.offload.value_or(Offload::none);
  layout.head_rows = space.device.head_rows;
  layout.recomputes_elementwise = space.device.recomputes_elementwise;
  layout.type = space.device.preferred_type;
  if (space.constraints.precision)
    layout.type = *space.constraints.precision == Precision::bf16 ? DType::bf16 : DType::f32;

  std::vector recomputes = {space.requested.recompute.value_or(Recompute::none)};
  if (!space.requested.recompute && space.work.trains()) recomputes.push_back(Recompute::block);
  for (const Recompute recompute : recomputes) {
    layout.recompute = recompute;
    for (const int expert : expert_degrees(space, degrees)) {
      layout.mesh.expert = expert;
      add_shardings(space, degrees, layout, layouts);
    }
  }
}

}  // namespace grappe
