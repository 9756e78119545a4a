// Splits each tensor-parallel collective, and the matmul beside it, into chunks of tokens. One
// chunk is then multiplied while another is sent.
//
// Each chunk is divided among the ranks, so a rank's rows are not consecutive tokens. That changes
// nothing, since the ops between a reduce-scatter and an all-gather treat every row alike.
#include <algorithm>
#include <utility>
#include <vector>

#include "compile/passes/program_passes.h"

namespace grappe {
namespace {

// The head also gathers over the tensor group, in place.
template <class Collective>
bool moves_tokens(const Instruction& instruction) {
  return instruction.op.is<Collective>() && instruction.op.group() == Group::tensor &&
         instruction.inputs[0].buffer != instruction.outputs[0].buffer;
}

// Each row of the output depends only on the same row of the first input. The head's matmuls are
// in chunks of their own.
bool is_rowwise_matmul(const Instruction& instruction) {
  return instruction.op.is<ops::Linear, ops::LinearInputGradient>() &&
         instruction.inputs.size() == 2;
}

// Half as many tokens as the head takes still multiply at about full speed.
int chunk_count(int64_t tokens, const Layout& layout) {
  for (const int chunks : {4, 2}) {
    if (tokens % (int64_t{chunks} * layout.mesh.tensor) == 0 &&
        tokens / chunks >= layout.head_rows / 2)
      return chunks;
  }
  return 1;
}

Instruction chunk_of(Instruction whole, int chunks, int index) {
  for (View* view : {whole.inputs.data(), whole.outputs.data()})
    *view = view->rows(split_evenly(view->shape.rows, chunks, index));
  return whole;
}

// In the backward pass, a weight's gradient lies between the input's gradient and its sum. Starting
// the sum first hides all of it.
void start_sums_early(std::vector<Instruction>& instructions) {
  for (auto sum = instructions.begin(); sum != instructions.end(); ++sum) {
    if (!moves_tokens<ops::ReduceScatter>(*sum)) continue;
    const auto writes_terms = [buffer = sum->inputs[0].buffer](const Instruction& instruction) {
      return std::ranges::count(instruction.outputs, buffer, &View::buffer) > 0;
    };
    const auto writer = std::find_if(std::reverse_iterator(sum), instructions.rend(), writes_terms);
    const auto is_same_kernel_run = [&](const Instruction& between) {
      return between.task == sum->task && between.op.has_kernel();
    };
    if (std::all_of(writer.base(), sum, is_same_kernel_run))
      std::rotate(writer.base(), sum, sum + 1);
  }
}

}  // namespace

void overlap_tensor_collectives(Program& program, const Layout& layout) {
  std::vector<Instruction> original = std::exchange(program.instructions, {});
  start_sums_early(original);
  const auto emit_chunks = [&](int chunks, std::initializer_list<const Instruction*> sequence) {
    for (int index = 0; index < chunks; ++index) {
      for (const Instruction* whole : sequence)
        program.instructions.push_back(chunk_of(*whole, chunks, index));
    }
  };
  const Instruction none{ops::Commit{}};
  for (size_t i = 0; i < original.size(); ++i) {
    const Instruction& current = original[i];
    const Instruction& next = i + 1 < original.size() ? original[i + 1] : none;
    const bool feeds_next = !current.outputs.empty() && !next.inputs.empty() &&
                            current.outputs[0].buffer == next.inputs[0].buffer;
    if (moves_tokens<ops::AllGather>(current)) {
      const int chunks = chunk_count(current.outputs[0].shape.rows, layout);
      emit_chunks(chunks, {&current});
      if (feeds_next && is_rowwise_matmul(next)) emit_chunks(chunks, {&original[++i]});
    } else if (moves_tokens<ops::ReduceScatter>(current)) {
      emit_chunks(chunk_count(current.inputs[0].shape.rows, layout), {&current});
    } else if (feeds_next && is_rowwise_matmul(current) && moves_tokens<ops::ReduceScatter>(next)) {
      emit_chunks(chunk_count(next.inputs[0].shape.rows, layout), {&current, &original[++i]});
    } else {
      program.instructions.push_back(current);
    }
  }
}

}  // namespace grappe
