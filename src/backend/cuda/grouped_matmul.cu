// The matmuls of experts without tensor cores: for what CUTLASS does not take, and as a check on
// it. Each block finds its expert from the offsets, so the host does not wait for them.
#include "backend/cuda/block_matmul.cuh"
#include "backend/grouped_matmul.h"

namespace grappe::cuda {
namespace {

template <class T>
__device__ Factor<T> factor_of(const Operand& x, bool lines_are_rows, int64_t first_line) {
  return {
      reinterpret_cast<const T*>(x.data), x.rows, x.columns, x.columns, lines_are_rows, first_line};
}

template <class T, class Result>
__global__ void __launch_bounds__(kThreads, 2) grouped_kernel(GroupedMatmul matmul) {
  const int64_t squares_across = ceil_div(matmul.whole.c.columns, kSide);
  int64_t square_down = blockIdx.x / squares_across;
  GroupedMatmul::Part part = matmul.part(0);
  for (int expert = 1; square_down >= ceil_div(part.c.rows, kSide); ++expert) {
    if (expert == matmul.groups.experts) return;
    square_down -= ceil_div(part.c.rows, kSide);
    part = matmul.part(expert);
  }
  multiply_square(
      factor_of<T>(part.a, !matmul.a_transposed, square_down * kSide),
      factor_of<T>(part.b, matmul.b_transposed, blockIdx.x % squares_across * kSide),
      [&](int64_t row, int64_t column, float sum) {
        if (row >= part.c.rows || column >= part.c.columns) return;
        Result& out = reinterpret_cast<Result*>(part.c.data)[row * part.c.columns + column];
        out = static_cast<Result>(sum + (matmul.accumulate ? static_cast<float>(out) : 0));
      });
}

}  // namespace

void grouped_matmul(const Launch& launch, const Queue& queue) {
  const GroupedMatmul matmul(launch);
  const auto& [a, b, c] = matmul.whole;
#ifdef GRAPPE_HAS_CUTLASS
  // Its widths make each expert's part as aligned as the whole.
  const bool is_aligned =
      allows_packs(launch, a.columns, 8) && b.columns % 8 == 0 && c.columns % 8 == 0;
  if (a.type == DType::bf16 && is_aligned && !launch.is_unfused)
    return (queue.gpu.sm_version == 90 ? hopper_grouped_matmul : ampere_grouped_matmul)(launch,
                                                                                        queue);
#endif
  auto* kernel = grouped_kernel<float, float>;
  if (a.type == DType::bf16)
    kernel = c.type == DType::bf16 ? grouped_kernel<Bf16, Bf16> : grouped_kernel<Bf16, float>;
  const int64_t squares_down = c.rows / kSide + matmul.groups.experts;  // at most
  start(queue, kernel, squares_down * ceil_div(c.columns, kSide), matmul);
}

int64_t grouped_matmul_workspace(const Launch& launch) {
  return kCutlassDescriptorBytes +
         launch.op.expert_groups().value().experts * kCutlassBytesPerExpert;
}

}  // namespace grappe::cuda
