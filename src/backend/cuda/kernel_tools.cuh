// The helpers that the CUDA kernels are written with: launches, vectorized loads and stores, and
// reductions over a warp or a block.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cuda/kernels.h"
#include "backend/cuda/ptx.cuh"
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

constexpr int kThreads = 256;  // of a block, unless its Grid says otherwise
constexpr int kMostThreads = 1024;
constexpr int kLanes = 32;
constexpr int kWarps = kThreads / kLanes;
constexpr unsigned kAllLanes = 0xffffffffU;
constexpr float kLog2E = 1.442695041F;

// The dynamic shared memory that a block may have on any GPU, beside its block_scratch().
constexpr int kLeastSharedBytes = 98 << 10;
inline int most_shared_bytes(const GpuKind& gpu) {
  if (gpu.sm_version == 80) return 162 << 10;
  return gpu.sm_version / 10 == 9 || gpu.sm_version / 10 == 10 ? 226 << 10 : kLeastSharedBytes;
}

// A pack is `pack` consecutive elements that a thread loads or stores at once.
inline bool allows_packs(const Launch& launch, int64_t width, int pack) {
  const auto is_aligned = [](const Operand& x) {
    // Indices are read singly. Their alignment varies with the micro-batch, and must change no bit.
    return x.type == DType::i32 || reinterpret_cast<uintptr_t>(x.data) % 16 == 0;
  };
  return width % pack == 0 && std::ranges::all_of(launch.inputs, is_aligned) &&
         std::ranges::all_of(launch.outputs, is_aligned);
}

struct Grid {
  int64_t blocks = 0;
  int threads = kThreads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void start(const Queue& queue, void (*kernel)(Parameters...), Grid grid, Arguments... arguments) {
  if (grid.shared_bytes > 0) {
    const cudaError_t result = cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                                                    cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                    most_shared_bytes(queue.gpu));
    if (result != cudaSuccess) fail_to_launch(result);
  }
  if (queue.is_dry_run || grid.blocks == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = queue.acquire_stream();
  const cudaError_t result = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (result != cudaSuccess) fail_to_launch(result);
}

template <class... Parameters, class... Arguments>
void start(const Queue& queue, void (*kernel)(Parameters...), int64_t blocks,
           Arguments... arguments) {
  start(queue, kernel, Grid{.blocks = blocks}, arguments...);
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.x); }
__device__ inline int threads_in_block() { return static_cast<int>(blockDim.x); }
__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kLanes); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kLanes); }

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

// As it is stored. That takes fewer registers, for a thread with several loads in flight.
template <int N, class T>
__device__ Pack<T, N> load_stored(const T* from) {
  Pack<T, N> stored;
  if constexpr (sizeof stored == sizeof(uint4)) {
    // As whole words, or each bf16 would get a register of its own.
    *reinterpret_cast<uint4*>(&stored) = *reinterpret_cast<const uint4*>(from);
  } else {
    stored = *reinterpret_cast<const Pack<T, N>*>(from);
  }
  return stored;
}

template <class T, int N>
__device__ void store_as_it_is(const Pack<T, N>& stored, T* to) {
  using Words = std::conditional_t<sizeof stored == sizeof(uint4), uint4, Pack<T, N>>;
  *reinterpret_cast<Words*>(to) = *reinterpret_cast<const Words*>(&stored);
}

template <class T, int N>
__device__ Floats<N> widened(const Pack<T, N>& stored) {
  Floats<N> values;
  for (int i = 0; i < N; ++i) values[i] = static_cast<float>(stored[i]);
  return values;
}

template <int N, class T>
__device__ Floats<N> load(const T* from) {
  return widened(load_stored<N>(from));
}

// To nearest.
template <class T, int N>
__device__ Pack<T, N> rounded(const Floats<N>& values) {
  Pack<T, N> stored;
  for (int i = 0; i < N; ++i) stored[i] = static_cast<T>(values[i]);
  return stored;
}

template <int N, class T>
__device__ void store(const Floats<N>& values, T* to) {
  const Pack<T, N> stored = rounded<T>(values);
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

// `heads` has `group` heads of that size for each head of the result. Returns the result's eight
// columns from `column` on.
__device__ inline Floats<8> sum_of_group(const Bf16* heads, int column, int size, int group) {
  const Bf16* first = heads + (column / size * group * size + column % size);
  Floats<8> sum{};
#pragma unroll 4
  for (int member = 0; member < group; ++member)
    sum = sum + load<8>(first + int64_t{member} * size);
  return sum;
}

// The rows of the document that holds `row`, whose end a binary search finds. Without
// positions, that is its sequence.
__device__ inline Range document_of(int64_t row, int64_t length, const int32_t* positions) {
  int64_t beyond = round_up(row + 1, length);
  if (positions == nullptr) return {beyond - length, beyond};
  const int64_t begin = row - positions[row];
  for (int64_t inside = row; beyond - inside > 1;) {
    const int64_t middle = (inside + beyond) / 2;
    (positions[middle] == middle - begin ? inside : beyond) = middle;
  }
  return {begin, beyond};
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
  __device__ int operator()(int a, int b) const { return a > b ? a : b; }
};
struct Min {
  __device__ int operator()(int a, int b) const { return a < b ? a : b; }
};

// A reduction over each group of `lanes` lanes, a power of two. Every lane of the warp must call
// it, and gets its group's result.
template <class T, class Combine>
__device__ T across_warp(T value, Combine combine, int lanes = kLanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// kThreads floats that a block shares.
[[maybe_unused]] static __device__ float* block_scratch() {
  __shared__ float scratch[kThreads];
  return scratch;
}

// Each warp passes one value, and lane i gets that of warp i, modulo the block's warps. Every
// thread of the block must call it.
template <class T>
static __device__ T exchange_between_warps(T value) {
  static_assert(sizeof value == sizeof(float));
  if (lane_index() == 0) memcpy(block_scratch() + warp_index(), &value, sizeof value);
  __syncthreads();
  memcpy(&value, block_scratch() + lane_index() % (threads_in_block() / kLanes), sizeof value);
  __syncthreads();  // the next call may write again
  return value;
}

// A reduction. Every thread of the block must call it, and gets the result.
template <class T, class Combine>
static __device__ T across_block(T value, Combine combine) {
  return across_warp(exchange_between_warps(across_warp(value, combine)), combine,
                     threads_in_block() / kLanes);
}

__device__ inline void add_atomically(int64_t& total, int64_t amount) {
  if (amount == 0) return;
  atomicAdd(reinterpret_cast<unsigned long long*>(&total), static_cast<unsigned long long>(amount));
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays, misc-use-anonymous-namespace)
