// Tracks the instructions that are pending on each communication stream, and inserts a wait
// wherever a later instruction conflicts with one.
#include <algorithm>
#include <deque>
#include <utility>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

class WaitPlacer {
 public:
  // In every schedule, a send has been received by the time its rank has issued this many more.
  WaitPlacer(Program& program, const Layout& layout)
      : program_(program), max_pending_sends_(2 * static_cast<size_t>(layout.stages())) {}

  void run() {
    std::vector<Instruction> original = std::exchange(program_.instructions, {});
    for (Instruction& instruction : original) {
      if (instruction.op.is<ops::Commit>()) drain();
      const auto stream = static_cast<size_t>(instruction.stream());
      for (size_t other = 1; other < pending_.size(); ++other) {
        if (other != stream) wait_for_conflicts(instruction, pending_[other]);
      }
      // An earlier pass requests a wait by naming a buffer. The loop above has placed the real one.
      if (instruction.op.is<ops::Wait>()) continue;
      if (instruction.op.is<ops::Send>() && pending_[stream].size() >= max_pending_sends_) {
        wait_for_first(1, pending_[stream]);
      }
      if (instruction.stream() != StreamId::compute) {
        pending_[stream].push_back(static_cast<int32_t>(program_.instructions.size()));
      }
      program_.instructions.push_back(std::move(instruction));
    }
    drain();
  }

 private:
  using Pending = std::deque<int32_t>;

  bool overlap(const View& a, const View& b) const {
    const Buffer& first = program_.buffers[a.buffer];
    const Buffer& second = program_.buffers[b.buffer];
    if (first.region != second.region) return false;
    if (first.region.is_arena() && a.buffer != b.buffer) return false;
    // Even an empty part of a buffer orders its users: a rank's shard may be empty.
    if (first.region.is_arena() && (a.shape.size() == 0 || b.shape.size() == 0)) return true;
    const Range a_bytes = a.byte_range().shifted(first.offset_bytes);
    const Range b_bytes = b.byte_range().shifted(second.offset_bytes);
    return !a_bytes.intersect(b_bytes).empty();
  }

  bool writes_what_is_used(const Instruction& writer, const Instruction& user) const {
    bool found = false;
    for (const View& written : writer.outputs) {
      user.for_each_view([&](const View& used) { found = found || overlap(written, used); });
    }
    return found;
  }

  void wait_for_conflicts(const Instruction& instruction, Pending& pending) {
    for (size_t count = pending.size(); count > 0; --count) {
      const Instruction& earlier = program_.instructions[pending[count - 1]];
      if (writes_what_is_used(earlier, instruction) || writes_what_is_used(instruction, earlier)) {
        wait_for_first(count, pending);
        return;
      }
    }
  }

  void wait_for_first(size_t count, Pending& pending) {
    program_.instructions.push_back({ops::Wait{.instruction = pending[count - 1]}});
    pending.erase(pending.begin(), pending.begin() + static_cast<std::ptrdiff_t>(count));
  }

  // Copies come first: an update must be able to wait for them, and not for a peer.
  void drain() {
    const auto wait_for_all = [&](Pending& pending) {
      if (!pending.empty()) wait_for_first(pending.size(), pending);
    };
    for (const StreamId stream : {StreamId::to_device, StreamId::to_host})
      wait_for_all(pending_.at(static_cast<size_t>(stream)));
    std::ranges::for_each(pending_, wait_for_all);
  }

  Program& program_;
  size_t max_pending_sends_;
  std::array<Pending, kStreamCount> pending_;
};

}  // namespace

void place_waits(Program& program, const Layout& layout) { WaitPlacer(program, layout).run(); }

}  // namespace grappe
