#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

View state_view(Program& program, const StateLayout& state, Storage storage, const Bucket& bucket,
                Range range) {
  return program.stored(storage, StateLayout::offset(storage, bucket, range.begin),
                        {1, range.size()}, state.type_of(storage));
}

// The master weights and two more storages, then the narrow weights where there are such.
std::vector<View> updated_views(Program& program, const StateLayout& state, const Bucket& bucket,
                                Range range, Storage second, Storage third) {
  std::vector storages = {state.master_storage(), second, third};
  if (state.master_storage() != Storage::weights) storages.push_back(Storage::weights);
  std::vector<View> views;
  views.reserve(storages.size());
  for (const Storage storage : storages) {
    views.push_back(state_view(program, state, storage, bucket, range));
  }
  return views;
}

void share_updated_weights(Program& program, const Layout& layout, const StateLayout& state,
                           const Bucket& bucket) {
  if (layout.shard != Shard::optimizer) return;
  const View whole = state_view(program, state, Storage::weights, bucket, bucket.held);
  program.instructions.push_back({OpKind::all_gather,
                                  {whole.elements(bucket.shard).in_rows_of(Bucket::kAlignment)},
                                  {whole.in_rows_of(Bucket::kAlignment)},
                                  {.group = Group::shard}});
}

}  // namespace

void append_totals(Program& program, const Layout& layout) {
  if (layout.workers() == (layout.apart ? layout.replicas : 1)) return;
  program.instructions.push_back(
      {OpKind::all_reduce, {}, {program.totals()}, {.group = Group::step}});
}

// Slot by slot: the padding between slots holds no gradient.
void append_update(Program& program, std::span<const View> gradients, const Layout& layout,
                   const StateLayout& state) {
  const std::vector<Bucket>& buckets = state.buckets();
  const auto gradient = [&](size_t index, Range range) {
    return gradients[index].elements(range.shifted(-buckets[index].shard.begin));
  };
  // In the order in which the backward pass completes them.
  for (size_t i = buckets.size(); i-- > 0;) {
    for (const Bucket::Slot& slot : buckets[i].slots) {
      const Range range = slot.range.intersect(state.own_share(buckets[i], layout.apart));
      if (range.empty()) continue;
      program.instructions.push_back(
          {OpKind::sum_squares, {gradient(i, range)}, {program.totals()}});
    }
  }
  append_totals(program, layout);
  program.instructions.push_back({OpKind::commit});

  for (size_t i = 0; i < buckets.size(); ++i) {
    for (const Bucket::Slot& slot : buckets[i].slots) {
      const Range range = slot.range.intersect(buckets[i].shard);
      if (range.empty()) continue;
      program.instructions.push_back({OpKind::adamw,
                                      {gradient(i, range), program.scalars()},
                                      updated_views(program, state, buckets[i], range,
                                                    Storage::first_moment, Storage::second_moment),
                                      {.decays = state.parameter(slot.parameter).decays()}});
    }
    share_updated_weights(program, layout, state, buckets[i]);
  }
}

Program outer_step(const Layout& layout, const StateLayout& state) {
  Program program;
  std::vector<std::vector<View>> updated;
  for (const Bucket& bucket : state.buckets()) {
    updated.push_back(updated_views(program, state, bucket, bucket.shard, Storage::outer_weights,
                                    Storage::outer_momentum));
    if (layout.replicas == 1) continue;
    program.instructions.push_back(
        {OpKind::all_reduce, {}, {updated.back()[0]}, {.group = Group::replica}});
  }
  for (size_t i = 0; i < updated.size(); ++i) {
    program.instructions.push_back({OpKind::outer_update, {program.scalars()}, updated[i]});
    share_updated_weights(program, layout, state, state.buckets()[i]);
  }
  return program;
}

}  // namespace grappe
