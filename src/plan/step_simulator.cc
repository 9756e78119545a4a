// Simulates twice, with free and with real transfers, to tell the bubble from exposed transfers.
#include "plan/step_simulator.h"

#include <cmath>
#include <deque>
#include <utility>

#include "base/error.h"
#include "compile/mesh.h"

namespace grappe {

struct StepSimulator::Progress {
  struct Queued {
    size_t span;
    double issued_at;
  };
  size_t next = 0;
  double clock = 0;  // of the compute stream
  std::array<std::deque<Queued>, kStreamCount> queues{};
  std::array<double, kStreamCount> free_at{};
  std::vector<double> ends{};  // by span; NaN until it is known
};

void StepSimulator::add(const Program& program) {
  std::vector<Span>& spans = ranks_.emplace_back(1);
  std::vector<size_t> span_of_instruction;
  const double straggler_factor = costs_.straggler_factor(layout_);
  double compute_s = 0;
  double experts_s = 0;
  for (const Instruction& instruction : program.instructions) {
    span_of_instruction.push_back(spans.size() - 1);
    const double seconds = costs_.seconds(instruction, layout_) * straggler_factor;
    Span& span = spans.back();
    if (instruction.op.has_kernel()) {
      span.kernels_s += seconds;
      compute_s += seconds;
      if (instruction.op.expert_groups()) experts_s += seconds;
      continue;
    }
    if (instruction.op.is_collective()) span.group = instruction.op.group();
    if (instruction.op.is<ops::Copy>()) span.copy_stream = instruction.stream();
    span.transfer_s = seconds;
    if (instruction.op.is<ops::Wait>())
      span.awaited = span_of_instruction[instruction.op.as<ops::Wait>().instruction];
    spans.emplace_back();
  }
  compute_s_ = std::max(compute_s_, compute_s);
  experts_s_ = std::max(experts_s_, experts_s);
}

// The simulated ranks in a collective, each with the group as that rank sees it.
std::vector<std::pair<size_t, Group>> StepSimulator::participants(size_t rank, Group group) const {
  const Mesh simulated{.pipeline = static_cast<int>(ranks_.size())};
  std::vector<std::pair<size_t, Group>> all;
  for (const size_t member : members_of(simulated, group, static_cast<int>(rank)))
    all.emplace_back(member, member == rank ? group : other_end(group));
  return all;
}

// Runs the compute stream's next span, unless that waits for one whose end is not yet known.
bool StepSimulator::try_advance(size_t rank, Progress& progress, bool transfers_are_free) const {
  if (progress.next == ranks_[rank].size() || !progress.queues[0].empty()) return false;
  const Span& span = ranks_[rank][progress.next];
  if (span.awaited && std::isnan(progress.ends[*span.awaited])) return false;
  progress.clock = std::max(progress.clock, progress.free_at[0]) + span.kernels_s;
  if (span.awaited) progress.clock = std::max(progress.clock, progress.ends[*span.awaited]);
  if (span.copy_stream) {
    double& free_at = progress.free_at.at(static_cast<size_t>(*span.copy_stream));
    free_at = std::max(free_at, progress.clock) + (transfers_are_free ? 0 : span.transfer_s);
    progress.ends[progress.next] = free_at;
  }
  if (span.group) {
    progress.queues.at(static_cast<size_t>(stream_of(*span.group)))
        .push_back({progress.next, progress.clock});
    // Each end of a link does half of its copying.
    if (!transfers_are_free)
      progress.clock +=
          costs_.rates.compute_lost_to_transfers * span.transfer_s / (is_link(*span.group) ? 2 : 1);
  }
  ++progress.next;
  return true;
}

// Completes the stream's first collective, if all its participants have reached it.
bool StepSimulator::try_complete(size_t rank, size_t stream, std::vector<Progress>& all,
                                 bool transfers_are_free) const {
  if (all[rank].queues[stream].empty()) return false;
  const Span& span = ranks_[rank][all[rank].queues[stream].front().span];
  const auto members = participants(rank, *span.group);
  double end = 0;
  for (const auto& [member, group] : members) {
    const auto own = static_cast<size_t>(stream_of(group));
    const auto& queue = all[member].queues[own];
    if (queue.empty() || ranks_[member][queue.front().span].group != group) return false;
    end = std::max({end, queue.front().issued_at, all[member].free_at[own]});
  }
  if (!transfers_are_free) end += span.transfer_s;
  for (const auto& [member, group] : members) {
    const auto own = static_cast<size_t>(stream_of(group));
    Progress& progress = all[member];
    progress.free_at[own] = end;
    progress.ends[progress.queues[own].front().span] = end;
    progress.queues[own].pop_front();
  }
  return true;
}

double StepSimulator::finish_time(bool transfers_are_free) const {
  std::vector<Progress> all(ranks_.size());
  for (size_t rank = 0; rank < all.size(); ++rank) all[rank].ends.assign(ranks_[rank].size(), NAN);
  bool progressed = true;
  while (progressed) {
    progressed = false;
    for (size_t rank = 0; rank < all.size(); ++rank) {
      while (try_advance(rank, all[rank], transfers_are_free) ||
             try_complete(rank, 0, all, transfers_are_free))
        progressed = true;
      for (size_t stream = 1; stream < kStreamCount; ++stream) {
        while (try_complete(rank, stream, all, transfers_are_free)) progressed = true;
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

StepTime StepSimulator::simulate() const {
  const double ideal_s = std::max(compute_s_, finish_time(true));
  const double vote_s = costs_.transfer_s(ops::AllReduce{Group::step}, 0, layout_);
  return {.compute_s = compute_s_,
          .bubble_s = ideal_s - compute_s_,
          .exposed_s = std::max(0.0, finish_time(false) + vote_s - ideal_s),
          .experts_s = experts_s_};
}

}  // namespace grappe
