// The program IR: all that one rank does in a step, as a flat list of instructions over buffers.
// The same list is executed, costed, and checked for deadlock.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace grappe {

using BufferId = int32_t;

struct Buffer {
  Region region = kArena;
  int64_t bytes = 0;
  int64_t offset_bytes = 0;  // in the region; the memory plan sets it for the arena
  int32_t parameter = -1;    // as in Value
};

// A matrix within a buffer.
struct View {
  BufferId buffer = -1;
  DType type = DType::f32;
  int64_t offset = 0;  // in elements
  Shape shape;

  View rows(Range range) const {
    return {.buffer = buffer,
            .type = type,
            .offset = offset + range.begin * shape.columns,
            .shape = {range.size(), shape.columns}};
  }
  View elements(Range range) const {
    return {
        .buffer = buffer, .type = type, .offset = offset + range.begin, .shape = {1, range.size()}};
  }
  View in_rows_of(int64_t columns) const {
    return {.buffer = buffer,
            .type = type,
            .offset = offset,
            .shape = {shape.size() / columns, columns}};
  }
  TensorType tensor_type() const {
    return {.rows = shape.rows, .columns = shape.columns, .type = type};
  }
  Range byte_range() const { return Range{offset, offset + shape.size()}.scaled(size_of(type)); }
};

// One pipeline stage's work in one phase of one micro-batch.
struct Task {
  Phase phase;
  int stage;
  int micro_batch;
};

// One pipeline rank's tasks in order. Where there is no weight task, backward tasks do that work.
using TaskOrder = std::vector<Task>;

struct Instruction {
  Op op;
  std::vector<View> inputs{};
  std::vector<View> outputs{};
  int32_t task = -1;  // index into Program::tasks

  StreamId stream() const { return op.stream(); }
  OperandTypes operand_types() const;
  Cost cost() const { return op.cost(operand_types()); }
  KernelKey kernel_key() const { return {op, operand_types()}; }

  template <class Visit>
  void for_each_view(const Visit& visit) const {
    for (const View& view : inputs) visit(view);
    for (const View& view : outputs) visit(view);
  }
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  TaskOrder tasks;
  std::vector<Constant> constants;
  std::vector<std::string> parameter_names;
  Shape expert_loads{};  // as in Graph

  // Each of these makes a new buffer. `offset` counts elements from the start of the region.
  View temporary(Shape shape, DType type);
  View stored(Region region, int64_t offset, Shape shape, DType type);
  View scalars();
  View totals();

  // How large each region must be. The arena's size is known once memory is planned.
  RegionSizes region_sizes() const;
  bool uses(Group group) const;
};

std::string_view name_of(Phase phase);
// As `grappe program` prints it.
std::string to_text(const Program& program);

}  // namespace grappe
