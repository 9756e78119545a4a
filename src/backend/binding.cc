#include "backend/binding.h"

#include <algorithm>

namespace grappe {

Launch to_launch(const Program& program, const Instruction& instruction,
                 const StorageBases& bases) {
  const auto operands = [&](const std::vector<View>& views) {
    std::vector<Operand> bound;
    bound.reserve(views.size());
    for (const View& view : views) {
      const Buffer& buffer = program.buffers[view.buffer];
      std::byte* data = bases.at(static_cast<size_t>(buffer.storage));
      if (data != nullptr) data += buffer.offset_bytes + view.byte_range().begin;
      bound.push_back({data, view.type, view.shape.rows, view.shape.columns});
    }
    return bound;
  };
  return {instruction.kind, operands(instruction.inputs), operands(instruction.outputs),
          instruction.attributes};
}

int64_t workspace_bytes(const Program& program, const Backend& backend) {
  int64_t most = 0;
  for (const Instruction& instruction : program.instructions) {
    most = std::max(most, backend.workspace_bytes(to_launch(program, instruction, {})));
  }
  return most;
}

}  // namespace grappe
