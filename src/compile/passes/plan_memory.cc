// Assigns arena offsets by replaying the program against a best-fit allocator, and lets ops write
// in place where they can.
#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

constexpr int64_t kArenaAlignment = 256;

// Takes the smallest hole that fits. If there is none, the arena grows.
class ArenaAllocator {
 public:
  int64_t allocate(int64_t bytes) {
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->second >= bytes && (best == holes_.end() || hole->second < best->second))
        best = hole;
    }
    if (best == holes_.end()) {
      const int64_t old_top = top_;
      top_ += bytes;
      return old_top;
    }
    const auto [offset, size] = *best;
    holes_.erase(best);
    if (size > bytes) holes_[offset + bytes] = size - bytes;
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (const auto after = holes_.find(offset + bytes); after != holes_.end()) {
      bytes += after->second;
      holes_.erase(after);
    }
    if (auto before = holes_.lower_bound(offset); before != holes_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        holes_.erase(before);
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      holes_[offset] = bytes;
    }
  }

 private:
  std::map<int64_t, int64_t> holes_;  // size by offset
  int64_t top_ = 0;
};

// The instruction after which each buffer is free. Another stream's instruction holds its buffers
// until the wait that covers it.
std::vector<size_t> find_last_uses(const Program& program) {
  std::vector<size_t> last_use(program.buffers.size());
  const auto hold = [&](size_t user, size_t until) {
    program.instructions[user].for_each_view(
        [&](const View& view) { last_use[view.buffer] = until; });
  };
  std::array<std::deque<int32_t>, kStreamCount> pending;
  const auto pending_on = [&](size_t index) -> std::deque<int32_t>& {
    return pending.at(static_cast<size_t>(program.instructions[index].stream()));
  };
  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const Instruction& instruction = program.instructions[i];
    hold(i, i);
    if (instruction.stream() != StreamId::compute) pending_on(i).push_back(static_cast<int32_t>(i));
    if (!instruction.op.is<ops::Wait>()) continue;
    const int32_t awaited = instruction.op.as<ops::Wait>().instruction;
    std::deque<int32_t>& queue = pending_on(awaited);
    while (!queue.empty() && queue.front() <= awaited) {
      hold(queue.front(), i);
      queue.pop_front();
    }
  }
  return last_use;
}

int64_t footprint(const Buffer& buffer) {
  return round_up(std::max<int64_t>(buffer.bytes, 1), kArenaAlignment);
}

}  // namespace

void plan_memory(Program& program) {
  const std::vector<size_t> last_use = find_last_uses(program);
  std::vector<bool> placed(program.buffers.size());
  std::multimap<size_t, BufferId> live;  // by last use
  ArenaAllocator arena;

  // The entry in `live` of an input that is last used here, and that the first output may
  // overwrite.
  const auto find_reusable_input = [&](size_t index) {
    const Instruction& instruction = program.instructions[index];
    const std::optional<int> input = instruction.op.overwritable_input();
    if (!input) return live.end();
    const BufferId id = instruction.inputs[*input].buffer;
    const auto [first, last] = live.equal_range(index);
    const auto entry =
        std::find_if(first, last, [&](const auto& dying) { return dying.second == id; });
    const int64_t bytes = instruction.outputs[0].byte_range().size();
    if (entry == last) return live.end();
    const bool sizes_match = program.buffers[id].bytes == bytes &&
                             program.buffers[instruction.outputs[0].buffer].bytes == bytes;
    const bool is_read_once = std::ranges::count(instruction.inputs, id, &View::buffer) == 1;
    return sizes_match && is_read_once ? entry : live.end();
  };

  for (size_t i = 0; i < program.instructions.size(); ++i) {
    const std::vector<View>& outputs = program.instructions[i].outputs;
    for (const View& output : outputs) {
      Buffer& buffer = program.buffers[output.buffer];
      if (!buffer.region.is_arena() || placed[output.buffer]) continue;
      const auto reused = &output == outputs.data() ? find_reusable_input(i) : live.end();
      if (reused != live.end()) {
        buffer.offset_bytes = program.buffers[reused->second].offset_bytes;
        live.erase(reused);
      } else {
        buffer.offset_bytes = arena.allocate(footprint(buffer));
      }
      placed[output.buffer] = true;
      live.emplace(last_use[output.buffer], output.buffer);
    }
    while (!live.empty() && live.begin()->first == i) {
      const Buffer& buffer = program.buffers[live.begin()->second];
      arena.release(buffer.offset_bytes, footprint(buffer));
      live.erase(live.begin());
    }
  }
}

}  // namespace grappe
