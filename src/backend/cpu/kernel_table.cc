// Chooses between a kernel's variants.
#include "backend/cpu/kernel_table.h"

namespace grappe::cpu {
namespace {

// A tensor-parallel rank's part of the tokens may be empty, and an adapter multiplies that part.
void matmul_of_no_tokens(const Launch& launch, const ThreadTeam& team) {
  if (!launch.op.accumulates()) zero(launch, team);
}

}  // namespace

KernelEntry find_kernel(const Launch& launch, Bf16Instructions bf16) {
  auto entry = launch.op.visit_kernel<KernelEntry>(
      [](const auto& definition) { return kernel_for(definition); });
  const bool is_matmul = entry.run == packed_matmul;
  if (is_matmul && launch.inputs[0].size() == 0) return {matmul_of_no_tokens};
  if (launch.op.is<ops::Linear>() && launch.op.as<ops::Linear>().is_decoding) {
    const bool takes_pairs = launch.inputs[0].type == DType::bf16 && bf16 != Bf16Instructions::none;
    return {takes_pairs ? decoding_matmul_in_pairs : decoding_matmul};
  }
  if (entry.run_in_pairs == nullptr || launch.inputs[0].type != DType::bf16) return entry;
  if (bf16 == Bf16Instructions::amx && is_matmul) return {amx_matmul, amx_matmul_workspace};
  if (bf16 == Bf16Instructions::amx) entry.run = entry.run_on_amx;
  if (bf16 == Bf16Instructions::avx512) entry.run = entry.run_in_pairs;
  return entry;
}

}  // namespace grappe::cpu
