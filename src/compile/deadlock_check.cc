// Issues and completes collectives on all ranks until none can make progress.
#include "compile/deadlock_check.h"

#include "base/error.h"

namespace grappe {
namespace {

// Whether two members of a group have reached the same collective.
bool are_counterparts(const Op& a, const Op& b) {
  if (a.is<ops::Send>()) return b.is<ops::Receive>();
  return a.is<ops::Receive>() ? b.is<ops::Send>() : a == b;
}

}  // namespace

void DeadlockCheck::add(const Program& program) {
  Rank rank;
  for (int group = 0; group < kGroupCount; ++group) {
    rank.groups[group] =
        process_group_of(layout_.mesh, static_cast<Group>(group), static_cast<int>(ranks_.size()));
  }
  for (int32_t i = 0; i < std::ssize(program.instructions); ++i) {
    const Instruction& instruction = program.instructions[i];
    const Op& op = instruction.op;
    if (!op.is<ops::Wait>() && !op.is_collective()) continue;
    const int32_t collective = op.is<ops::Wait>() ? op.as<ops::Wait>().instruction : i;
    if (program.instructions[collective].op.is<ops::Copy>()) continue;  // it needs no peer
    rank.unissued.push_back({.index = i,
                             .op = op,
                             .stream = program.instructions[collective].stream(),
                             .bytes = instruction.cost().bytes});
  }
  ranks_.push_back(std::move(rank));
}

bool DeadlockCheck::issue_steps(Rank& rank) {
  bool progressed = false;
  while (!rank.unissued.empty() && rank.in_flight[static_cast<size_t>(StreamId::compute)].empty()) {
    const Step step = rank.unissued.front();
    std::deque<Step>& stream = rank.in_flight[static_cast<size_t>(step.stream)];
    if (!step.op.is<ops::Wait>()) {
      stream.push_back(step);
    } else if (!stream.empty() && stream.front().index <= step.op.as<ops::Wait>().instruction) {
      break;
    }
    rank.unissued.pop_front();
    progressed = true;
  }
  return progressed;
}

bool DeadlockCheck::try_complete(const Rank& rank, const Step& step) {
  const ProcessGroupInfo& group = rank.groups[static_cast<size_t>(step.op.group())];
  const int self = group.ranks[group.index];
  std::vector<std::deque<Step>*> streams;
  for (const int member : group.ranks) {
    const Group seen_as = member == self ? step.op.group() : other_end(step.op.group());
    std::deque<Step>& stream = ranks_[member].in_flight[static_cast<size_t>(stream_of(seen_as))];
    if (stream.empty() || stream.front().op.group() != seen_as) return false;
    const Step& theirs = stream.front();
    if (member != self && (!are_counterparts(step.op, theirs.op) || theirs.bytes != step.bytes)) {
      fail("rank {}'s instruction {} ({}, {} bytes) meets rank {}'s {} ({}, {} bytes)", self,
           step.index, step.op.name(), step.bytes, member, theirs.index, theirs.op.name(),
           theirs.bytes);
    }
    streams.push_back(&stream);
  }
  for (std::deque<Step>* stream : streams) stream->pop_front();
  return true;
}

std::string DeadlockCheck::describe_stuck() const {
  std::string text;
  for (size_t i = 0; i < ranks_.size(); ++i) {
    for (const std::deque<Step>& stream : ranks_[i].in_flight) {
      if (stream.empty()) continue;
      const Step& step = stream.front();
      text += fmt::format("\n  rank {} at instruction {}, {}<{}>", i, step.index, step.op.name(),
                          name_of(step.op.group()));
    }
  }
  return text;
}

void DeadlockCheck::run() {
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (Rank& rank : ranks_) {
      progressed |= issue_steps(rank);
      for (const std::deque<Step>& stream : rank.in_flight) {
        while (!stream.empty() && try_complete(rank, Step(stream.front()))) progressed = true;
      }
    }
  }
  if (const std::string stuck = describe_stuck(); !stuck.empty()) {
    fail("the programs of this layout would deadlock:{}", stuck);
  }
}

}  // namespace grappe
