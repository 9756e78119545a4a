// The matmuls of experts without tensor cores: for what CUTLASS does not take, and as a check on
// it. Each block finds its expert from the offsets, so the host does not wait for them.
#include "backend/cuda/kernel_tools.cuh"
#include "backend/grouped_matmul.h"

namespace grappe::cuda {
namespace {

// A block computes a square of the result, and a thread kEach by kEach elements of that.
constexpr int kSide = 64;
constexpr int kEach = 4;
constexpr int kThreadsAcross = kSide / kEach;
constexpr int kDepth = 16;

// Element (line, term) of a or of b, where lines are the result's rows or columns. It is 0 outside.
template <class T>
__device__ float term_of(const Operand& x, bool lines_are_rows, int64_t line, int64_t term) {
  const int64_t row = lines_are_rows ? line : term;
  const int64_t column = lines_are_rows ? term : line;
  if (row >= x.rows || column >= x.columns) return 0;
  return static_cast<float>(reinterpret_cast<const T*>(x.data)[row * x.columns + column]);
}

template <class T, class Result>
__global__ void __launch_bounds__(kThreads, 2) grouped_kernel(GroupedMatmul matmul) {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  __shared__ float of_a[kDepth][kSide];
  __shared__ float of_b[kDepth][kSide];
  float sums[kEach][kEach] = {};
  // NOLINTEND(modernize-avoid-c-arrays)
  const int64_t squares_across = ceil_div(matmul.whole.c.columns, kSide);
  int64_t square_down = blockIdx.x / squares_across;
  GroupedMatmul::Part part = matmul.part(0);
  for (int expert = 1; square_down >= ceil_div(part.c.rows, kSide); ++expert) {
    if (expert == matmul.groups.experts) return;
    square_down -= ceil_div(part.c.rows, kSide);
    part = matmul.part(expert);
  }
  const int64_t first_row = square_down * kSide;
  const int64_t first_column = blockIdx.x % squares_across * kSide;
  const int down = static_cast<int>(threadIdx.x) / kThreadsAcross;
  const int across = static_cast<int>(threadIdx.x) % kThreadsAcross;
  const int64_t terms = matmul.a_transposed ? part.a.rows : part.a.columns;

  for (int64_t first = 0; first < terms; first += kDepth) {
    for (int i = static_cast<int>(threadIdx.x); i < kDepth * kSide; i += kThreads) {
      const int line = i / kDepth;
      const int term = i % kDepth;
      of_a[term][line] = term_of<T>(part.a, !matmul.a_transposed, first_row + line, first + term);
      of_b[term][line] = term_of<T>(part.b, matmul.b_transposed, first_column + line, first + term);
    }
    __syncthreads();
    for (int term = 0; term < kDepth && first + term < terms; ++term) {
      for (int i = 0; i < kEach * kEach; ++i) {
        float& sum = sums[i / kEach][i % kEach];
        sum = fmaf(of_a[term][i / kEach * kThreadsAcross + down],
                   of_b[term][i % kEach * kThreadsAcross + across], sum);
      }
    }
    __syncthreads();  // the next round writes the terms again
  }
  for (int i = 0; i < kEach * kEach; ++i) {
    const int64_t row = first_row + int64_t{i / kEach} * kThreadsAcross + down;
    const int64_t column = first_column + int64_t{i % kEach} * kThreadsAcross + across;
    if (row >= part.c.rows || column >= part.c.columns) continue;
    Result& out = reinterpret_cast<Result*>(part.c.data)[row * part.c.columns + column];
    out = static_cast<Result>(sums[i / kEach][i % kEach] +
                              (matmul.accumulate ? static_cast<float>(out) : 0));
  }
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
    return cutlass_grouped_matmul(launch, queue);
#endif
  auto* kernel = grouped_kernel<float, float>;
  if (a.type == DType::bf16)
    kernel = c.type == DType::bf16 ? grouped_kernel<Bf16, Bf16> : grouped_kernel<Bf16, float>;
  const int64_t squares_down = c.rows / kSide + matmul.groups.experts;  // at most
  start(queue, kernel, squares_down * ceil_div(c.columns, kSide), matmul);
}

int64_t grouped_matmul_workspace(const Launch& launch) {
  return launch.op.expert_groups().value().experts * kCutlassBytesPerExpert;
}

}  // namespace grappe::cuda
