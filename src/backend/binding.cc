// An operand's address is its region's base, plus the offsets of its buffer and of its view.
#include "backend/binding.h"

#include <algorithm>

namespace grappe {

Launch to_launch(const Program& program, const Instruction& instruction, const RegionBases& bases) {
  const auto operands = [&](const std::vector<View>& views) {
    std::vector<Operand> bound;
    bound.reserve(views.size());
    for (const View& view : views) {
      const Buffer& buffer = program.buffers[view.buffer];
      const auto base = bases.find(buffer.region);
      std::byte* data = nullptr;
      if (base != bases.end()) data = base->second + buffer.offset_bytes + view.byte_range().begin;
      bound.push_back({.data = data,
                       .type = view.type,
                       .rows = view.shape.rows,
                       .columns = view.shape.columns});
    }
    return bound;
  };
  return {.op = instruction.op,
          .inputs = operands(instruction.inputs),
          .outputs = operands(instruction.outputs)};
}

int64_t workspace_bytes(const Program& program, const Backend& backend) {
  int64_t largest = 0;
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.op.has_kernel()) continue;
    largest = std::max(largest, backend.workspace_bytes(to_launch(program, instruction, {})));
  }
  return largest;
}

}  // namespace grappe
