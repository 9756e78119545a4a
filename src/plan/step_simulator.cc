#include "plan/step_simulator.h"

#include <cmath>
#include <deque>
#include <utility>

#include "base/error.h"

namespace grappe {

struct StepSimulator::Progress {
  struct Queued {
    size_t move;
    double since;
  };
  size_t next = 0;
  double clock = 0;  // of the compute stream
  std::array<std::deque<Queued>, kStreamCount> queues{};
  std::array<double, kStreamCount> free_at{};
  std::vector<double> ends{};  // by move; NaN until it is known
};

void StepSimulator::add(const Program& program) {
  std::vector<Move>& moves = ranks_.emplace_back(1);
  std::vector<size_t> move_of;  // by instruction
  double compute_s = 0;
  for (const Instruction& instruction : program.instructions) {
    move_of.push_back(moves.size() - 1);
    const double seconds = costs_.seconds(instruction, layout_);
    Move& move = moves.back();
    if (instruction.op.has_kernel()) {
      move.kernels_s += seconds;
      compute_s += seconds;
      continue;
    }
    if (instruction.op.is_collective()) move.group = instruction.op.group();
    move.transfer_s = seconds;
    if (instruction.op.is<ops::Wait>())
      move.awaited = move_of[instruction.op.as<ops::Wait>().instruction];
    moves.emplace_back();
  }
  compute_s_ = std::max(compute_s_, compute_s);
}

// Each with the group as it sees it.
std::vector<std::pair<size_t, Group>> StepSimulator::parties(size_t rank, Group group) const {
  const Mesh played{.pipeline = static_cast<int>(ranks_.size())};
  std::vector<std::pair<size_t, Group>> all;
  for (const size_t member : members_of(played, group, static_cast<int>(rank)))
    all.emplace_back(member, member == rank ? group : other_end(group));
  return all;
}

// The compute stream's next move, unless it must wait for one whose end is not yet known.
bool StepSimulator::advance(size_t rank, Progress& progress, bool transfers_are_free) const {
  if (progress.next == ranks_[rank].size() || !progress.queues[0].empty()) return false;
  const Move& move = ranks_[rank][progress.next];
  if (move.awaited && std::isnan(progress.ends[*move.awaited])) return false;
  progress.clock = std::max(progress.clock, progress.free_at[0]) + move.kernels_s;
  if (move.awaited) progress.clock = std::max(progress.clock, progress.ends[*move.awaited]);
  if (move.group) {
    progress.queues.at(static_cast<size_t>(stream_of(*move.group)))
        .push_back({progress.next, progress.clock});
    // Each end of a link does half of its copying.
    if (costs_.rates.transfers_take_compute && !transfers_are_free)
      progress.clock += move.transfer_s / (is_link(*move.group) ? 2 : 1);
  }
  ++progress.next;
  return true;
}

// The stream's first collective, if all its parties have come to it.
bool StepSimulator::complete(size_t rank, size_t stream, std::vector<Progress>& all,
                             bool transfers_are_free) const {
  if (all[rank].queues[stream].empty()) return false;
  const Move& move = ranks_[rank][all[rank].queues[stream].front().move];
  const auto members = parties(rank, *move.group);
  double end = 0;
  for (const auto& [member, group] : members) {
    const auto own = static_cast<size_t>(stream_of(group));
    const auto& queue = all[member].queues[own];
    if (queue.empty() || ranks_[member][queue.front().move].group != group) return false;
    end = std::max({end, queue.front().since, all[member].free_at[own]});
  }
  if (!transfers_are_free) end += move.transfer_s;
  for (const auto& [member, group] : members) {
    const auto own = static_cast<size_t>(stream_of(group));
    Progress& progress = all[member];
    progress.ends[progress.queues[own].front().move] = progress.free_at[own] = end;
    progress.queues[own].pop_front();
  }
  return true;
}

double StepSimulator::finish_time(bool transfers_are_free) const {
  std::vector<Progress> all(ranks_.size());
  for (size_t rank = 0; rank < all.size(); ++rank) all[rank].ends.assign(ranks_[rank].size(), NAN);
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t rank = 0; rank < all.size(); ++rank) {
      while (advance(rank, all[rank], transfers_are_free) ||
             complete(rank, 0, all, transfers_are_free))
        moved = true;
      for (size_t stream = 1; stream < kStreamCount; ++stream) {
        while (complete(rank, stream, all, transfers_are_free)) moved = true;
      }
    }
  }
  double last = 0;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].next < ranks_[rank].size())
      fail("the programs of this layout would deadlock: {}", layout_.describe());
    last = std::max(last, all[rank].clock);
  }
  return last;
}

StepTime StepSimulator::play() const {
  const double ideal_s = std::max(compute_s_, finish_time(true));
  const double vote_s = costs_.transfer_s(ops::AllReduce{Group::step}, 0, layout_);
  return {compute_s_, ideal_s - compute_s_, std::max(0.0, finish_time(false) + vote_s - ideal_s)};
}

}  // namespace grappe
