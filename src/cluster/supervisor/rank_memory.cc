// The snapshot store may hold the same files. Memory is free once no snapshot there is in it.
#include "cluster/supervisor/rank_memory.h"

#include <algorithm>

#include "checkpoint/snapshot_seal.h"
#include "io/shared_memory.h"

namespace grappe {

void RankMemory::begin_generation(const RankAssignment& assignment, const MachineRanks* own) {
  for (auto& [rank, memory] : ranks_) memory.is_shared_by_last_worker = false;
  if (assignment.plan.empty()) return;
  if (own == nullptr || assignment.plan != plan_) ranks_.clear();
  plan_ = assignment.plan;
  std::erase_if(ranks_, [&](const auto& entry) {
    return entry.first < own->first_rank || entry.first >= own->first_rank + own->workers;
  });
}

RankMemory::Handovers RankMemory::handovers_for(int rank, const RankAssignment& assignment) {
  using Kind = Handover::Kind;
  Handovers all;
  const SnapshotId& source = assignment.source;
  if (source.parts > 0) {
    if (auto part = snapshot_store_.find({source, rank % source.parts}, /*waits=*/false))
      all.emplace_back(Handover{Kind::source}, std::move(part));
  }
  if (assignment.plan.empty()) return all;

  OfRank& memory = ranks_[rank];
  if (memory.state) {
    // Nothing is loaded from a source of step 0.
    const bool holds_source = source.step > 0 && std::ranges::count(memory.state_ids, source) > 0 &&
                              sealed_step(*memory.state) == source.step;
    if (holds_source) {
      all.emplace_back(Handover{Kind::state}, memory.state);
    } else if (snapshot_store_.ids_of(*memory.state, memory.place.part).empty()) {
      memory.state_ids.clear();
      all.emplace_back(Handover{Kind::state_memory}, memory.state);
    }
  }
  if (memory.scratch) all.emplace_back(Handover{Kind::scratch}, memory.scratch);
  for (const std::shared_ptr<const File>& buffer : memory.buffers) {
    // A buffer is needed for as long as any of its snapshots is.
    SnapshotId holds;
    for (const SnapshotId& id : snapshot_store_.ids_of(*buffer, rank)) {
      if (!holds.is_verified) holds = id;
    }
    all.emplace_back(Handover{Kind::buffer, holds}, buffer);
  }
  return all;
}

void RankMemory::add_state(int rank, const messages::StateShared& shared, File state) {
  OfRank& memory = ranks_[rank];
  memory.place = shared;
  memory.is_shared_by_last_worker = true;
  if (memory.state && is_same_file(*memory.state, state)) return;
  memory.state = held_for_long(std::move(state));
  memory.state_ids.clear();
}

void RankMemory::add_scratch(int rank, File scratch) {
  ranks_[rank].scratch = held_for_long(std::move(scratch));
}

void RankMemory::add_buffer(int rank, File buffer) {
  std::vector<std::shared_ptr<const File>>& buffers = ranks_[rank].buffers;
  if (std::ranges::none_of(buffers, [&](const auto& each) { return is_same_file(*each, buffer); }))
    buffers.push_back(held_for_long(std::move(buffer)));
}

void RankMemory::keep_state(int rank, int64_t generation) {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end() || !found->second.is_shared_by_last_worker) return;
  OfRank& memory = found->second;
  memory.is_shared_by_last_worker = false;
  const SnapshotId id{.generation = generation,
                      .step = sealed_step(*memory.state),
                      .is_just_in_time = true,
                      .parts = memory.place.parts};
  if (id.step == kUnsealed) return;
  std::erase_if(memory.state_ids,
                [&](const SnapshotId& earlier) { return earlier.step != id.step; });
  memory.state_ids.push_back(id);
  snapshot_store_.add({id, memory.place.part}, memory.state);
}

}  // namespace grappe
