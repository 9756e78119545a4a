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
      std::byte* data = base == bases.end()
                            ? nullptr
                            : base->second + buffer.offset_bytes + view.byte_range().begin;
      bound.push_back({data, view.type, view.shape.rows, view.shape.columns});
    }
    return bound;
  };
  return {.op = instruction.op,
          .inputs = operands(instruction.inputs),
          .outputs = operands(instruction.outputs)};
}

int64_t workspace_bytes(const Program& program, const Backend& backend) {
  int64_t most = 0;
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.op.has_kernel()) continue;
    most = std::max(most, backend.workspace_bytes(to_launch(program, instruction, {})));
  }
  return most;
}

}  // namespace grappe
