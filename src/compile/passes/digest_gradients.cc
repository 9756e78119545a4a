// Reduces the gradients of an audit to a norm or a checksum, without keeping them.
#include <unordered_map>
#include <utility>

#include "compile/passes/program_passes.h"

namespace grappe {

void digest_gradients(Program& program, bool as_bits, const Layout& layout,
                      const StateLayout& state) {
  const std::vector<Instruction> original = std::exchange(program.instructions, {});
  std::unordered_map<BufferId, const Instruction*> last_writer;
  for (const Instruction& instruction : original) {
    for (const View& view : instruction.outputs) {
      const int32_t parameter = program.buffers[view.buffer].parameter;
      if (parameter < 0) continue;
      if (layout.can_audit_experts() ||
          !state.buckets()[state.bucket_of(parameter)].is_of_own_experts)
        last_writer[view.buffer] = &instruction;
    }
  }
  const auto add_to_totals = [&](const View& view) {
    if (view.shape.size() > 0)
      program.instructions.push_back(
          {.op = ops::SumSquares{}, .inputs = {view}, .outputs = {program.totals()}});
  };
  for (const Instruction& instruction : original) {
    program.instructions.push_back(instruction);
    for (const View& part : instruction.outputs) {
      const auto found = last_writer.find(part.buffer);
      if (found == last_writer.end() || found->second != &instruction) continue;
      // The checksum reads each pair of floats as one integer. An odd last element stays a float.
      const int64_t pairs = as_bits ? part.shape.size() / 2 : 0;
      add_to_totals({.buffer = part.buffer, .type = DType::i64, .shape = {1, pairs}});
      add_to_totals(part.elements({2 * pairs, part.shape.size()}));
    }
  }
}

}  // namespace grappe
