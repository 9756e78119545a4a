// Emulates backend/cuda/ptx.cuh, with the layouts of fragments that NVIDIA's PTX manual gives.
#pragma once

#include <cmath>

#include "base/dtype.h"
#include "cuda/doubles/emulator.h"

namespace grappe::cuda::ptx {

using emulator::dynamic_shared_memory;

inline void copy_async(void* to, const void* from, bool exists) {
  emulator::start_copy(to, exists ? from : nullptr);
}

inline void await_copies() { emulator::finish_copies(); }

uint4 load_matrices(const void* row, bool transposes);

template <bool kTransposes>
uint4 load_matrices(const void* row) {
  return load_matrices(row, kTransposes);
}

uint32_t transposed(uint32_t pair);

void multiply_add(float* c, uint4 a, uint32_t b_low, uint32_t b_high);

inline uint32_t bf16_pair(float low, float high) {
  return float_to_bf16(low) | uint32_t{float_to_bf16(high)} << 16U;
}

inline float exp2(float x) { return std::exp2(x); }

}  // namespace grappe::cuda::ptx
