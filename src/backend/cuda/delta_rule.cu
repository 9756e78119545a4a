// The delta rule without tensor cores: for what tiled_delta_rule.cu does not take, and as a check
// on it. The team for backend/chunked_delta_rule.h is a thread block, with its matrices in the
// workspace.
#include "backend/chunked_delta_rule.h"
#include "backend/cuda/block_matmul.cuh"
#include "backend/tiled_delta_sizes.h"

namespace grappe::cuda {
namespace {

constexpr int64_t kMaxBlocks = 512;  // it bounds the workspace; a block takes further items in turn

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
    const auto write = [=](int64_t row, int64_t column, float sum) {
      if (row >= c.rows || column >= c.columns) return;
      float& out = c.data[row * c.stride + column];
      out = accumulate ? out + sum : sum;
    };
    for (int row = 0; row < c.rows; row += kSide) {
      for (int column = 0; column < c.columns; column += kSide)
        multiply_square<float>({a.data, a.rows, a.columns, a.stride, !a.is_transposed, row},
                               {b.data, b.rows, b.columns, b.stride, b.is_transposed, column},
                               write);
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
  const int64_t bytes = std::min(operands.items, kMaxBlocks) *
                        DeltaRuleScratch(operands.op.heads, nullptr).floats() * size_of(DType::f32);
  return std::max(bytes,
                  TiledDeltaSizes::fit(launch) ? TiledDeltaSizes(launch).workspace_bytes() : 0);
}

void delta_rule(const Launch& launch, const Queue& queue) {
  if (TiledDeltaSizes::fit(launch) && allows_packs(launch, 8, 8) && !launch.is_unfused)
    return tiled_delta_rule(launch, queue);
  GRAPPE_DISPATCH_TYPE(start_delta_rule, inputs[0])
}

}  // namespace grappe::cuda
