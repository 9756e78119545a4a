// Chooses between a kernel's variants, and between our own matmul and that of oneDNN.
#include "backend/cpu/kernel_table.h"

namespace grappe::cpu {
namespace {

// oneDNN uses AMX. It also does not pack b when a has few rows, which is the case in decoding.
bool is_faster_by_onednn(const Launch& matmul, Bf16Instructions bf16) {
  const bool has_few_rows = matmul.op.is<ops::Linear>() && matmul.outputs[0].rows <= 4;
  if (matmul.inputs[0].type != DType::bf16) return has_few_rows;
  return bf16 == Bf16Instructions::amx || (has_few_rows && onednn_multiplies_bf16());
}

}  // namespace

KernelEntry find_kernel(const Launch& launch, Bf16Instructions bf16) {
  auto entry = launch.op.visit_kernel<KernelEntry>(
      [](const auto& definition) { return kernel_for(definition); });
  if (entry.run == packed_matmul && is_faster_by_onednn(launch, bf16))
    return {onednn_matmul, onednn_matmul_workspace};
  if (entry.run_in_pairs != nullptr && bf16 == Bf16Instructions::avx512 &&
      launch.inputs[0].type == DType::bf16)
    entry.run = entry.run_in_pairs;
  return entry;
}

}  // namespace grappe::cpu
