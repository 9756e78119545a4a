// Reads this rank's slices, and then all-gathers among the ranks that hold the same ones.
#include "runtime/load_shards.h"

#include <deque>

namespace grappe {
namespace {

void gather_region(Worker& worker, const RegionLoad& load, std::deque<Launch>& launches) {
  const StateLayout& layout = worker.plan().state;
  const StateRegion& state = *load.state;
  for (const Bucket& bucket : layout.buckets()) {
    if (bucket.group != state.region.index) continue;
    const auto rows_of = [&](Range range) {
      return Operand{
          .data = worker.memory(state.region) +
                  StateLayout::offset(state.region, bucket, range.begin) * size_of(state.type),
          .type = DType::i64,
          .rows = range.size() / Bucket::kAlignment,
          .columns = Bucket::kAlignment * size_of(state.type) / size_of(DType::i64)};
    };
    const Range whole = bucket.shard;
    launches.push_back({.op = ops::AllGather{},
                        .inputs = {rows_of(layout.own_part(whole, *load.gathered_over))},
                        .outputs = {rows_of(whole)}});
    worker.communicator(*load.gathered_over)
        ->launch(launches.back(), worker.device().compute_stream());
  }
}

}  // namespace

std::vector<RegionLoad> plan_load(const StateLayout& state, const Layout& layout, int rank,
                                  const SavedSets& sets,
                                  const std::function<bool(Group)>& can_gather) {
  std::vector<RegionLoad> loads;
  for (const StateRegion& region : state.regions()) {
    if (region.is_frozen) continue;
    const auto set = sets.source_of(region.contents, layout.coordinates(rank).diloco);
    if (!set) continue;
    RegionLoad load{.state = &region, .wanted = {*set, {}}};
    const Group replicas = region.contents.is_outer ? Group::diloco : Group::dp_replicate;
    if (can_gather(replicas) && !layout.offloads(region.region)) load.gathered_over = replicas;
    for (const Bucket& bucket : state.buckets()) {
      if (bucket.group != region.region.index) continue;
      // Under Shard::optimizer, the other ranks' weights come with Worker::gather_weights().
      const Range whole = bucket.shard;
      state.add_slices(region.region, bucket,
                       load.gathered_over ? state.own_part(whole, replicas) : whole,
                       load.wanted.slices);
    }
    loads.push_back(std::move(load));
  }
  return loads;
}

void load_shards(Worker& worker, const ShardSource& source, const TensorSource& initial_weights,
                 bool has_state) {
  worker.synchronize();  // a copy may still be reading offloaded state
  const StateLayout& layout = worker.plan().state;
  ShardLookup lookup(worker.everyone(), source);
  std::vector<RegionLoad> loads;
  if (!has_state) {
    loads = plan_load(layout, worker.layout(), worker.rank(), lookup.sets(), [&](Group group) {
      return !source.has_whole_replicas && worker.communicator(group) != nullptr;
    });
  }
  std::vector<WantedSlices> wanted;
  wanted.reserve(loads.size());
  for (const RegionLoad& load : loads) wanted.push_back(load.wanted);
  const ShardedState saved = lookup.open(wanted);

  for (const RegionLoad& load : loads) {
    if (load.wanted.slices.empty()) continue;
    const auto tensors = saved.tensors(load.wanted.set);
    if (!tensors) reject("the saved state lacks slices of {}", load.wanted.set);
    worker.load(*load.state, load.wanted.slices, *tensors);
  }
  for (const StateRegion& state : layout.regions()) {
    if (state.is_frozen && !has_state)
      worker.load(state, layout.held_slices(state.region), initial_weights);
  }

  // No device may spin in a collective while another rank still reads.
  worker.anyone(false);
  std::deque<Launch> launches;
  for (const RegionLoad& load : loads) {
    if (load.gathered_over) gather_region(worker, load, launches);
  }
  worker.gather_weights();
  worker.synchronize();
}

}  // namespace grappe
