// The instructions that CUDA C++ has no function for. All GPUs from sm_80 on have them. A host
// compiler gets them from the tests' emulator.
#pragma once

#ifdef __CUDACC__

#include <cstddef>
#include <cstdint>

namespace grappe::cuda::ptx {

__device__ inline std::byte* dynamic_shared_memory() {
  extern __shared__ __align__(128) std::byte memory[];
  return memory;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 bytes into shared memory, or zeros if `exists` is false.
__device__ inline void copy_async(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(exists ? 16 : 0));
}

// Only for this thread's copies.
__device__ inline void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four 8 x 8 matrices of bf16. Lanes 8 i to 8 i + 7 give the rows of matrix i.
template <bool kTransposes>
__device__ uint4 load_matrices(const void* row) {
  uint4 x;
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(shared_address(row)));
  }
  return x;
}

// Of an 8 x 8 matrix of bf16, of which each lane has two elements.
__device__ inline uint32_t transposed(uint32_t pair) {
  uint32_t result = 0;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

// c [16 x 8] += a [16 x 16] b [16 x 8] on tensor cores, by the whole warp.
__device__ inline void multiply_add(float (&c)[4], uint4 a, uint32_t b_low, uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
}

__device__ inline uint32_t bf16_pair(float low, float high) {
  uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// In one instruction, and right to 22 bits.
__device__ inline float exp2(float x) {
  float y = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace grappe::cuda::ptx

#endif
