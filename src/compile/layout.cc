#include "compile/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace grappe {

Position Layout::position(int rank) const {
  return {rank % tensor, rank / tensor % shard_group, rank / (tensor * shard_group) % pipeline,
          rank / (tensor * shard_group * pipeline)};
}

int Layout::rank(const Position& position) const {
  return ((position.replica * pipeline + position.pipeline) * shard_group + position.shard) *
             tensor +
         position.tensor;
}

Membership Layout::membership(int rank, Group group) const {
  const Position at = position(rank);
  const auto moved = [&](int Position::*axis, int index) {
    Position other = at;
    other.*axis = index;
    return this->rank(other);
  };
  const int next = moved(&Position::pipeline, (at.pipeline + 1) % pipeline);
  const int previous = moved(&Position::pipeline, (at.pipeline + pipeline - 1) % pipeline);

  std::string_view name = name_of(group);
  std::vector<int> ranks;
  const auto along = [&](int Position::*axis, int count) {
    for (int index = 0; index < count; ++index) ranks.push_back(moved(axis, index));
  };
  const auto link = [&](std::string_view direction, int sender, int receiver) {
    name = direction;
    ranks = {sender, receiver};
  };
  switch (group) {
    case Group::tensor: along(&Position::tensor, tensor); break;
    case Group::shard: along(&Position::shard, shard_group); break;
    case Group::replica: along(&Position::replica, replicas); break;
    case Group::tied:
      ranks = {moved(&Position::pipeline, 0), moved(&Position::pipeline, pipeline - 1)};
      break;
    case Group::step:
      for (int other = 0; other < workers(); ++other) {
        if (!apart || position(other).replica == at.replica) ranks.push_back(other);
      }
      break;
    case Group::forward_out: link("forward", rank, next); break;
    case Group::forward_in: link("forward", previous, rank); break;
    case Group::backward_out: link("backward", rank, previous); break;
    case Group::backward_in: link("backward", next, rank); break;
  }
  const auto index = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
  return {fmt::format("{}-{}", name, ranks.front()), ranks, index, is_link(group)};
}

Range Layout::step_sequences(int64_t batch, const Position& at) const {
  return apart ? split_evenly(batch, replicas, at.replica) : Range{0, batch};
}

Range Layout::share(int64_t batch, const Position& at) const {
  const int64_t count = ceil_div(step_sequences(batch, at).size(), micro_batch);
  if (apart) return split_evenly(count, shard_group, at.shard);
  if (shares.empty()) return split_evenly(count, data(), data_rank(at));
  const auto own = shares.begin() + data_rank(at);
  return Range{0, *own}.shifted(std::reduce(shares.begin(), own));
}

Range Layout::sequences(int64_t batch, const Position& at) const {
  const Range step = step_sequences(batch, at);
  const Range wanted = share(batch, at).scaled(micro_batch).shifted(step.begin);
  return {std::min(wanted.begin, step.end), std::min(wanted.end, step.end)};
}

int Layout::micro_batches(int64_t batch, const Position& at) const {
  Position busiest = at;
  if (shard == Shard::all) busiest.shard = 0;
  return static_cast<int>(std::max<int64_t>(1, share(batch, busiest).size()));
}

std::string Layout::describe() const {
  std::string text = fmt::format("data {}, tensor {}, pipeline {}", data(), tensor, pipeline);
  if (pipeline > 1) text += fmt::format(" ({})", name_of(schedule));
  if (shard != Shard::none) text += fmt::format(", shard {} over {}", name_of(shard), shard_group);
  if (recompute != Recompute::none) text += fmt::format(", recompute {}", name_of(recompute));
  if (apart) text += fmt::format(", {} replicas apart", replicas);
  if (exact) text += ", exact";
  return text + fmt::format(", micro-batch {}", micro_batch);
}

}  // namespace grappe
