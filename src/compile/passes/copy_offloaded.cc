// Each instruction runs as it would without offloading, on a copy of exactly the bytes that it
// uses. So offloading changes no bit of any result.
#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

// Kernels choose their code by alignment, so a temporary has that of the bytes that it stands for.
// This is a multiple of 256, and of the size of every element.
constexpr int64_t kCopyAlignment = std::lcm(256, size_of(DType::nf4));
// A temporary is kept for a use that follows within this many instructions, as in the head's
// chunks.
constexpr size_t kReuseDistance = 16;
// Copying less than this hides no later copy.
constexpr int64_t kLargeCopyBytes = 1 << 20;
// Copies back to the host that may be under way. Each holds its temporary.
constexpr size_t kMaxPendingCopies = 8;

// A range of an offloaded region, while it has a temporary on the device.
struct Resident {
  Region region;
  Range bytes;
  BufferId temporary = -1;
  size_t copy_in_before = 0;  // these two are indices of the original instructions
  size_t last_use = 0;
  bool needs_copy_in = true;
  bool is_written = false;
  bool is_superseded = false;  // a later one has some of its bytes

  int64_t padding() const { return bytes.begin % kCopyAlignment; }
};

class OffloadCopier {
 public:
  OffloadCopier(Program& program, const Layout& layout) : program_(program), layout_(layout) {}

  void run() {
    std::vector<Instruction> original = std::exchange(program_.instructions, {});
    for (size_t i = 0; i < original.size(); ++i) redirect(original[i], i);

    std::multimap<size_t, const Resident*> copies_in;
    std::multimap<size_t, const Resident*> copies_out;
    for (const Resident& resident : residents_) {
      if (resident.needs_copy_in) copies_in.emplace(resident.copy_in_before, &resident);
      if (resident.is_written) copies_out.emplace(resident.last_use, &resident);
    }
    for (size_t i = 0; i < original.size(); ++i) {
      for (auto [each, end] = copies_in.equal_range(i); each != end; ++each) copy_in(*each->second);
      program_.instructions.push_back(std::move(original[i]));
      for (auto [each, end] = copies_out.equal_range(i); each != end; ++each)
        copy_out(*each->second);
    }
  }

 private:
  Range bytes_of(const View& view) const {
    return view.byte_range().shifted(program_.buffers[view.buffer].offset_bytes);
  }
  bool is_offloaded(const View& view) const {
    return view.shape.size() > 0 && layout_.offloads(program_.buffers[view.buffer].region);
  }

  void redirect(Instruction& instruction, size_t index) {
    // The commit point waits for every copy, so none is started across it.
    if (instruction.op.is<ops::Commit>()) {
      after_commit_ = index + 1;
      prefetch_at_ = index + 1;
    }
    if (instruction.op.is<ops::Wait>()) return;

    // An operand may be part of another, as in a collective in place, and must stay so.
    std::map<BufferId, Range> hulls;
    instruction.for_each_view([&](const View& view) {
      if (!is_offloaded(view)) return;
      hulls[view.buffer] = hulls[view.buffer].hull(bytes_of(view));
    });
    const size_t residents_before = residents_.size();
    const auto redirect_view = [&](View& view, bool is_output) {
      if (!is_offloaded(view)) return;
      const Region region = program_.buffers[view.buffer].region;
      Resident& resident = resident_for(region, hulls.at(view.buffer), index);
      resident.is_written |= is_output;
      const int64_t offset = resident.padding() + bytes_of(view).begin - resident.bytes.begin;
      view = {.buffer = resident.temporary,
              .type = view.type,
              .offset = offset / size_of(view.type),
              .shape = view.shape};
    };
    for (View& view : instruction.inputs) redirect_view(view, false);
    for (View& view : instruction.outputs) redirect_view(view, true);

    // The next copies in start when this instruction does.
    for (const Resident& resident : std::span(residents_).subspan(residents_before)) {
      if (resident.bytes.size() >= kLargeCopyBytes || index - prefetch_at_ > kReuseDistance)
        prefetch_at_ = index;
    }
  }

  Resident& resident_for(const Region& region, Range bytes, size_t index) {
    size_t earliest = prefetch_at_;
    bool was_used = false;
    std::vector<size_t>& known = by_region_[region];
    for (const size_t each : std::views::reverse(known)) {
      Resident& other = residents_[each];
      const Range shared = other.bytes.intersect(bytes);
      if (shared.empty()) continue;
      const bool is_near =
          other.last_use >= after_commit_ && index - other.last_use <= kReuseDistance;
      if (!was_used && !other.is_superseded && shared == bytes && is_near) {
        other.last_use = index;
        return other;
      }
      was_used = true;
      other.is_superseded = true;
      earliest = std::max(earliest, other.is_written ? other.last_use + 1 : other.copy_in_before);
    }
    // Those that lie within the new one can no longer matter.
    std::erase_if(known, [&](size_t each) {
      return residents_[each].bytes.intersect(bytes) == residents_[each].bytes;
    });
    known.push_back(residents_.size());
    return residents_.emplace_back(Resident{
        .region = region,
        .bytes = bytes,
        .temporary =
            program_.temporary({1, bytes.begin % kCopyAlignment + bytes.size()}, DType::u8).buffer,
        .copy_in_before = earliest,
        .last_use = index,
        // A gradient's first use in a step overwrites it.
        .needs_copy_in = was_used || region != kGradients});
  }

  View on_host(const Resident& resident) {
    return program_.stored(resident.region, resident.bytes.begin, {1, resident.bytes.size()},
                           DType::u8);
  }
  static View on_device(const Resident& resident) {
    return {.buffer = resident.temporary,
            .type = DType::u8,
            .offset = resident.padding(),
            .shape = {1, resident.bytes.size()}};
  }

  void copy_in(const Resident& resident) {
    program_.instructions.push_back(
        {.op = ops::Copy{}, .inputs = {on_host(resident)}, .outputs = {on_device(resident)}});
  }

  void copy_out(const Resident& resident) {
    pending_.push_back(on_host(resident));
    program_.instructions.push_back({.op = ops::Copy{.to_host = true},
                                     .inputs = {on_device(resident)},
                                     .outputs = {pending_.back()}});
    if (pending_.size() <= kMaxPendingCopies) return;
    program_.instructions.push_back({.op = ops::Wait{}, .inputs = {pending_.front()}});
    pending_.pop_front();
  }

  Program& program_;
  const Layout& layout_;
  std::vector<Resident> residents_;
  std::map<Region, std::vector<size_t>> by_region_;  // indices of residents, oldest first
  size_t after_commit_ = 0;
  size_t prefetch_at_ = 0;
  std::deque<View> pending_;
};

}  // namespace

void move_gradients_out_of_arena(Program& program, std::span<const View> gradients) {
  int64_t offset = 0;
  for (const View& gradient : gradients) {
    if (gradient.buffer < 0) continue;  // of a frozen bucket
    Buffer& buffer = program.buffers[gradient.buffer];
    buffer.region = kGradients;
    buffer.offset_bytes = offset;
    offset += round_up(buffer.bytes, kCopyAlignment);
  }
}

void copy_offloaded(Program& program, const Layout& layout) {
  OffloadCopier(program, layout).run();
}

}  // namespace grappe
