// A matmul by one thread block, in fp32 and without tensor cores.
#pragma once

#include "backend/cuda/kernel_tools.cuh"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays, misc-use-anonymous-namespace)

namespace grappe::cuda {

// A block computes a square of the result, and a thread kEach by kEach elements of that.
constexpr int kSide = 64;
constexpr int kEach = 4;
constexpr int kDepth = 32;

// The terms of kSide lines. The padding spreads a transposing store over the banks.
using Terms = float[kDepth][kSide + kEach];

// One factor of a square. Its lines are the square's rows or columns, and it is 0 outside the
// matrix.
template <class T>
struct Factor {
  const T* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
  bool lines_are_rows;
  int64_t first_line;

  __device__ int64_t terms() const { return lines_are_rows ? columns : rows; }
  // Neighbouring threads read neighbouring addresses.
  __device__ void load_into(Terms& tile, int64_t first_term) const {
    for (auto i = static_cast<int>(threadIdx.x); i < kDepth * kSide; i += kThreads) {
      const int line = lines_are_rows ? i / kDepth : i % kSide;
      const int term = lines_are_rows ? i % kDepth : i / kSide;
      const int64_t row = lines_are_rows ? first_line + line : first_term + term;
      const int64_t column = lines_are_rows ? first_term + term : first_line + line;
      tile[term][line] =
          row < rows && column < columns ? static_cast<float>(data[row * stride + column]) : 0;
    }
  }
};

[[maybe_unused]] static __device__ Terms& terms_of_factor(int index) {
  __shared__ __align__(16) Terms both[2];
  return both[index];
}

// Calls use(row, column, sum) for each element of the square, also those outside the result. Every
// thread of the block must call it.
template <class T, class Use>
static __device__ void multiply_square(const Factor<T>& a, const Factor<T>& b, const Use& use) {
  const int down = static_cast<int>(threadIdx.x) / (kSide / kEach) * kEach;
  const int across = static_cast<int>(threadIdx.x) % (kSide / kEach) * kEach;
  Floats<kEach * kEach> sums{};
  for (int64_t first = 0; first < a.terms(); first += kDepth) {
    a.load_into(terms_of_factor(0), first);
    b.load_into(terms_of_factor(1), first);
    __syncthreads();
    for (int term = 0; term < kDepth && first + term < a.terms(); ++term) {
      const Floats<kEach> left = load<kEach>(&terms_of_factor(0)[term][down]);
      const Floats<kEach> right = load<kEach>(&terms_of_factor(1)[term][across]);
      for (int i = 0; i < kEach * kEach; ++i)
        sums[i] = fmaf(left[i / kEach], right[i % kEach], sums[i]);
    }
    __syncthreads();  // the next round writes the terms again
  }
  for (int i = 0; i < kEach * kEach; ++i)
    use(a.first_line + down + i / kEach, b.first_line + across + i % kEach, sums[i]);
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays, misc-use-anonymous-namespace)
