// The helpers that the CUDA kernels are written with: launches, vectorized loads and stores, and
// reductions over a warp or a block.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>

#include "backend/cuda/kernels.h"
#include "base/range.h"
#include "ir/step_values.h"

// Calls function<T, N>(launch, queue): T is the operand's element type, and N the elements in 16
// bytes, or 1 where an address or `width` does not allow such accesses.
// NOLINTBEGIN(bugprone-macro-parentheses): a template's name takes none
#define GRAPPE_DISPATCH(function, operand, width)                                              \
  if (launch.operand.type == DType::bf16) {                                                    \
    (allows_packs(launch, width, 8) ? function<Bf16, 8> : function<Bf16, 1>)(launch, queue);   \
  } else if (launch.operand.type == DType::f32) {                                              \
    (allows_packs(launch, width, 4) ? function<float, 4> : function<float, 1>)(launch, queue); \
  } else {                                                                                     \
    fail_on_type(launch, launch.operand.type);                                                 \
  }
// Calls function<T>(launch, queue), for a kernel that takes one element at a time.
#define GRAPPE_DISPATCH_TYPE(function, operand)                                              \
  if (!kFloatTypes.contains(launch.operand.type)) fail_on_type(launch, launch.operand.type); \
  (launch.operand.type == DType::bf16 ? function<Bf16> : function<float>)(launch, queue);
// NOLINTEND(bugprone-macro-parentheses)

// Device code cannot use std::array, and each file needs its own kernels and shared memory.
// NOLINTBEGIN(modernize-avoid-c-arrays, misc-use-anonymous-namespace)

namespace grappe::cuda {

using Bf16 = __nv_bfloat16;

constexpr int kThreads = 256;  // of every block
constexpr int kLanes = 32;
constexpr int kWarps = kThreads / kLanes;
constexpr unsigned kAllLanes = 0xffffffffU;

// A pack is `pack` consecutive elements that a thread loads or stores at once.
inline bool allows_packs(const Launch& launch, int64_t width, int pack) {
  const auto is_aligned = [](const Operand& x) {
    return reinterpret_cast<uintptr_t>(x.data) % 16 == 0;
  };
  return width % pack == 0 && std::ranges::all_of(launch.inputs, is_aligned) &&
         std::ranges::all_of(launch.outputs, is_aligned);
}

template <class... Parameters, class... Arguments>
void start(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks,
           Arguments... arguments) {
  if (queue.is_dry_run || blocks == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(kThreads);
  config.stream = queue.acquire_stream();
  const cudaError_t result = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (result != cudaSuccess) fail_to_launch(result);
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x) % kLanes; }

template <class Body>
static __global__ void __launch_bounds__(kThreads) for_each_kernel(int64_t count, Body body) {
  if (thread_index() < count) body(thread_index());
}

// One thread for each index below `count`.
template <class Body>
void for_each(const Queue& queue, int64_t count, Body body) {
  start(queue, for_each_kernel<Body>, ceil_div(count, kThreads), count, body);
}

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];

  __device__ T& operator[](int i) { return items[i]; }
  __device__ const T& operator[](int i) const { return items[i]; }
};
template <int N>
using Floats = Pack<float, N>;

template <int N, class T>
__device__ Floats<N> load(const T* from) {
  const Pack<T, N> stored = *reinterpret_cast<const Pack<T, N>*>(from);
  Floats<N> values;
  for (int i = 0; i < N; ++i) values[i] = static_cast<float>(stored[i]);
  return values;
}

// Rounds to nearest.
template <int N, class T>
__device__ void store(const Floats<N>& values, T* to) {
  Pack<T, N> stored;
  for (int i = 0; i < N; ++i) stored[i] = static_cast<T>(values[i]);
  if constexpr (sizeof stored == sizeof(uint4)) {
    // With an ordinary assignment, some packs of bf16 are stored four bytes at a time.
    __stwb(reinterpret_cast<uint4*>(to), *reinterpret_cast<const uint4*>(&stored));
  } else {
    *reinterpret_cast<Pack<T, N>*>(to) = stored;
  }
}

template <int N>
__device__ Floats<N> operator+(Floats<N> a, const Floats<N>& b) {
  for (int i = 0; i < N; ++i) a[i] += b[i];
  return a;
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

struct Activation {
  float value;
  float slope;
};

__device__ inline Activation silu(float x) {
  const float opening = sigmoid(x);
  return {x * opening, fmaf(x * opening, 1 - opening, opening)};
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// A reduction. Every lane of the warp must call it, and gets the result.
template <class T, class Combine>
__device__ T across_warp(T value, Combine combine) {
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// kThreads floats that a block shares.
[[maybe_unused]] static __device__ float* block_scratch() {
  __shared__ float scratch[kThreads];
  return scratch;
}

// A reduction. Every thread of the block must call it, and gets the result.
template <class Combine>
static __device__ float across_block(float value, Combine combine) {
  float* by_warp = block_scratch();
  value = across_warp(value, combine);
  if (lane_index() == 0) by_warp[threadIdx.x / kLanes] = value;
  __syncthreads();
  value = by_warp[0];
  for (int warp = 1; warp < kWarps; ++warp) value = combine(value, by_warp[warp]);
  __syncthreads();  // the next call may write again
  return value;
}

__device__ inline void add_atomically(int64_t& total, int64_t amount) {
  if (amount == 0) return;
  atomicAdd(reinterpret_cast<unsigned long long*>(&total), static_cast<unsigned long long>(amount));
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays, misc-use-anonymous-namespace)
