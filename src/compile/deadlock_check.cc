#include "compile/deadlock_check.h"

#include "base/error.h"

namespace grappe {
namespace {

Group other_end(Group group) {
  switch (group) {
    case Group::forward_out: return Group::forward_in;
    case Group::forward_in: return Group::forward_out;
    case Group::backward_out: return Group::backward_in;
    case Group::backward_in: return Group::backward_out;
    default: return group;
  }
}

OpKind other_end(OpKind kind) {
  if (kind == OpKind::send) return OpKind::receive;
  return kind == OpKind::receive ? OpKind::send : kind;
}

}  // namespace

void DeadlockCheck::add(const Program& program) {
  Rank rank;
  for (int group = 0; group < kGroupCount; ++group) {
    rank.groups[group] =
        layout_.membership(static_cast<int>(ranks_.size()), static_cast<Group>(group));
  }
  for (int32_t i = 0; i < std::ssize(program.instructions); ++i) {
    const Instruction& instruction = program.instructions[i];
    const Attributes& attributes = instruction.attributes;
    Step step{i,
              instruction.kind,
              attributes.group,
              attributes.wait_for,
              instruction.stream(),
              instruction.bytes()};
    if (instruction.kind == OpKind::wait) {
      step.stream = program.instructions[attributes.wait_for].stream();
    } else if (!is_communication(instruction.kind)) {
      continue;
    }
    rank.ahead.push_back(step);
  }
  ranks_.push_back(std::move(rank));
}

bool DeadlockCheck::start_steps(Rank& rank) {
  bool moved = false;
  while (!rank.ahead.empty() && rank.started[static_cast<size_t>(StreamId::compute)].empty()) {
    const Step step = rank.ahead.front();
    std::deque<Step>& stream = rank.started[static_cast<size_t>(step.stream)];
    if (step.kind != OpKind::wait) {
      stream.push_back(step);
    } else if (!stream.empty() && stream.front().index <= step.wait_for) {
      break;
    }
    rank.ahead.pop_front();
    moved = true;
  }
  return moved;
}

bool DeadlockCheck::complete(const Rank& rank, const Step& step) {
  const Membership& group = rank.groups[static_cast<size_t>(step.group)];
  const int self = group.ranks[group.index];
  std::vector<std::deque<Step>*> streams;
  for (const int member : group.ranks) {
    const Group seen_as = member == self ? step.group : other_end(step.group);
    std::deque<Step>& stream = ranks_[member].started[static_cast<size_t>(stream_of(seen_as))];
    if (stream.empty() || stream.front().group != seen_as) return false;
    const Step& theirs = stream.front();
    if (member != self && (theirs.kind != other_end(step.kind) || theirs.bytes != step.bytes)) {
      fail("rank {}'s instruction {} ({}, {} bytes) meets rank {}'s {} ({}, {} bytes)", self,
           step.index, name_of(step.kind), step.bytes, member, theirs.index, name_of(theirs.kind),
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
    for (const std::deque<Step>& stream : ranks_[i].started) {
      if (stream.empty()) continue;
      const Step& step = stream.front();
      text += fmt::format("\n  rank {} at instruction {}, {}<{}>", i, step.index,
                          name_of(step.kind), name_of(step.group));
    }
  }
  return text;
}

void DeadlockCheck::run() {
  for (bool moved = true; moved;) {
    moved = false;
    for (Rank& rank : ranks_) {
      moved |= start_steps(rank);
      for (const std::deque<Step>& stream : rank.started) {
        while (!stream.empty() && complete(rank, Step(stream.front()))) moved = true;
      }
    }
  }
  if (const std::string stuck = describe_stuck(); !stuck.empty()) {
    fail("the programs of this layout would deadlock:{}", stuck);
  }
}

}  // namespace grappe
