// The GPU's team for backend/chunked_delta_rule.h: a thread block, with its matrices in the
// workspace.
#include "backend/chunked_delta_rule.h"
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

constexpr int64_t kMaxBlocks = 512;  // it bounds the workspace; a block takes further items in turn

// A block computes a square of a product at a time, and a thread kEach by kEach elements of that.
constexpr int kSide = 64;
constexpr int kEach = 4;
constexpr int kThreadsAcross = kSide / kEach;
constexpr int kDepth = 32;

// The terms of kSide lines. The padding spreads a transposing store over the banks.
using Terms = float[kDepth][kSide + kEach];  // NOLINT(modernize-avoid-c-arrays)

__device__ int thread_in_block() { return static_cast<int>(threadIdx.x); }

// Lines are the result's rows or columns. Neighbouring threads read neighbouring addresses.
__device__ void load_terms(Scratch m, bool lines_are_rows, int first_line, int first_term,
                           Terms& terms) {
  for (int i = thread_in_block(); i < kDepth * kSide; i += kThreads) {
    const int line = lines_are_rows ? i / kDepth : i % kSide;
    const int term = lines_are_rows ? i % kDepth : i / kSide;
    const int row = lines_are_rows ? first_line + line : first_term + term;
    const int column = lines_are_rows ? first_term + term : first_line + line;
    terms[term][line] = row < m.rows && column < m.columns ? m(row, column) : 0;
  }
}

struct DeltaBlock {
  template <class Body>
  __device__ static void each(Scratch m, const Body& body) {
    for (int i = thread_in_block() / kLanes; i < m.rows; i += kWarps) {
      for (int j = lane_index(); j < m.columns; j += kLanes) body(i, j);
    }
    __syncthreads();
  }
  template <class Body>
  __device__ static void each_row(int rows, const Body& body) {
    for (int i = thread_in_block(); i < rows; i += kThreads) body(i);
    __syncthreads();
  }
  template <class Term, class Use>
  __device__ static void sum_rows(Scratch m, const Term& term, const Use& use) {
    for (int i = thread_in_block() / kLanes; i < m.rows; i += kWarps) {
      float sum = 0;
      for (int j = lane_index(); j < m.columns; j += kLanes) sum += term(i, j);
      sum = across_warp(sum, Sum());
      if (lane_index() == 0) use(i, sum);
    }
    __syncthreads();
  }
  template <class T>
  __device__ static void read(const T* from, int64_t stride, Scratch m) {
    each(m, [=](int i, int j) { m(i, j) = static_cast<float>(from[i * stride + j]); });
  }
  template <class T>
  __device__ static void write(Scratch m, T* to, int64_t stride) {
    each(m, [=](int i, int j) { to[i * stride + j] = static_cast<T>(m(i, j)); });
  }

  __device__ static void multiply(Scratch a, Scratch b, Scratch c, bool accumulate) {
    __shared__ __align__(16) Terms of_a;
    __shared__ __align__(16) Terms of_b;
    const int down = thread_in_block() / kThreadsAcross * kEach;
    const int across = thread_in_block() % kThreadsAcross * kEach;
    const int terms = a.is_transposed ? a.rows : a.columns;
    const int squares_across = (c.columns + kSide - 1) / kSide;
    for (int square = 0; square / squares_across * kSide < c.rows; ++square) {
      const int first_row = square / squares_across * kSide;
      const int first_column = square % squares_across * kSide;
      Floats<kEach * kEach> sums{};
      for (int first = 0; first < terms; first += kDepth) {
        load_terms(a, !a.is_transposed, first_row, first, of_a);
        load_terms(b, b.is_transposed, first_column, first, of_b);
        __syncthreads();
        for (int term = 0; term < kDepth && first + term < terms; ++term) {
          const Floats<kEach> left = load<kEach>(&of_a[term][down]);
          const Floats<kEach> right = load<kEach>(&of_b[term][across]);
          for (int i = 0; i < kEach * kEach; ++i)
            sums[i] = fmaf(left[i / kEach], right[i % kEach], sums[i]);
        }
        __syncthreads();  // the next round writes the terms again
      }
      for (int i = 0; i < kEach * kEach; ++i) {
        const int row = first_row + down + i / kEach;
        const int column = first_column + across + i % kEach;
        if (row < c.rows && column < c.columns)
          c(row, column) = accumulate ? c(row, column) + sums[i] : sums[i];
      }
    }
    __syncthreads();
  }

  // By forward substitution. A thread takes a column, and needs nothing from the others.
  __device__ static void invert(Scratch a, Scratch t) {
    each_row(t.columns, [=](int j) {
      for (int i = 0; i < t.rows; ++i) {
        float sum = i == j ? 1 : 0;
        for (int m = j; m < i; ++m) sum = fmaf(a(i, m), t(m, j), sum);
        t(i, j) = sum;
      }
    });
  }
};

template <class T, bool kIsBackward>
__global__ void __launch_bounds__(kThreads, 1)
    delta_rule_kernel(DeltaRuleOperands operands, float* workspace, int64_t floats) {
  const DeltaRuleScratch scratch(operands.op.heads, workspace + blockIdx.x * floats);
  for (int64_t item = blockIdx.x; item < operands.items; item += kMaxBlocks)
    run_delta_rule<T, kIsBackward>(operands, scratch, DeltaBlock(), item);
}

template <class T>
void start_delta_rule(const Launch& launch, const Queue& queue) {
  const DeltaRuleOperands operands(launch);
  start(queue, operands.is_backward ? delta_rule_kernel<T, true> : delta_rule_kernel<T, false>,
        std::min(operands.items, kMaxBlocks), operands, reinterpret_cast<float*>(launch.workspace),
        DeltaRuleScratch(operands.op.heads, nullptr).floats());
}

}  // namespace

int64_t delta_rule_workspace(const Launch& launch) {
  const DeltaRuleOperands operands(launch);
  return std::min(operands.items, kMaxBlocks) *
         DeltaRuleScratch(operands.op.heads, nullptr).floats() * size_of(DType::f32);
}

void delta_rule(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH_TYPE(start_delta_rule, inputs[0])
}

}  // namespace grappe::cuda
