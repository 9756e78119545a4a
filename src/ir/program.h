#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace grappe {

using BufferId = int32_t;

struct Buffer {
  Storage storage = Storage::arena;
  int64_t bytes = 0;
  int64_t offset_bytes = 0;  // in the storage; the memory plan sets it for the arena
  int32_t parameter = -1;    // as in Value
};

struct View {
  BufferId buffer = -1;
  DType type = DType::f32;
  int64_t offset = 0;  // in elements
  Shape shape;

  View rows(Range range) const {
    return {buffer, type, offset + range.begin * shape.columns, {range.size(), shape.columns}};
  }
  View elements(Range range) const {
    return {buffer, type, offset + range.begin, {1, range.size()}};
  }
  View in_rows_of(int64_t columns) const {
    return {buffer, type, offset, {shape.size() / columns, columns}};
  }
  Range byte_range() const { return Range{offset, offset + shape.size()}.scaled(size_of(type)); }
};

// Streams run side by side, each in order. An instruction on another stream starts after the
// compute instructions listed before it; the compute stream waits only where a `wait` says so.
enum class StreamId : uint8_t {
  compute,
  data,
  forward_out,
  forward_in,
  backward_out,
  backward_in,
};
constexpr int kStreamCount = static_cast<int>(StreamId::backward_in) + 1;

// Each group has one stream, so that its members meet its collectives in one order.
StreamId stream_of(Group group);

// One stage's share of one phase of one micro-batch.
struct Task {
  Phase phase;
  int stage;
  int micro_batch;
};

// One pipeline rank's tasks in order. Where there is no weight task, backward tasks do that work.
using TaskOrder = std::vector<Task>;

struct Instruction {
  OpKind kind;
  std::vector<View> inputs{};
  std::vector<View> outputs{};
  Attributes attributes{};
  int32_t task = -1;  // index into Program::tasks

  StreamId stream() const {
    return is_communication(kind) ? stream_of(attributes.group) : StreamId::compute;
  }
  bool is_kernel() const {
    return !is_communication(kind) && kind != OpKind::wait && kind != OpKind::commit;
  }
  // Floating-point operations of a product or of attention, without what is computed twice.
  double flops() const;
  // That a kernel must read and write at the least; of a collective, its whole operand's.
  int64_t bytes() const;

  template <class Visit>
  void for_each_view(const Visit& visit) const {
    for (const View& view : inputs) visit(view);
    for (const View& view : outputs) visit(view);
  }
};

// All that one rank does in a step.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  TaskOrder tasks;
  std::vector<std::string> parameter_names;

  View temporary(Shape shape, DType type);
  // `offset` counts elements from the start of the storage.
  View stored(Storage storage, int64_t offset, Shape shape, DType type);
  View scalars();
  View totals();

  // How large each storage must be. The arena's is known once memory is planned.
  std::array<int64_t, kStorageCount> storage_bytes() const;
  bool uses(Group group) const;
  double flops() const;
};

std::string_view name_of(Phase phase);
std::string to_text(const Program& program);

}  // namespace grappe
