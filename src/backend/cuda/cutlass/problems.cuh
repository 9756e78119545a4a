// A kernel writes each expert's sizes and addresses, and CUTLASS's blocks then schedule themselves,
// so the host does not wait.
#pragma once

#include <cutlass/cutlass.h>

#include "backend/cuda/kernel_tools.cuh"
#include "backend/grouped_matmul.h"

namespace grappe::cuda {

struct Sizes {
  int rows;
  int columns;
  int terms;
};

// Arrays in the workspace, with an entry for each expert.
struct Problems {
  Problems(std::byte* workspace, int64_t experts)
      : addresses(reinterpret_cast<std::byte**>(workspace + kCutlassDescriptorBytes)),
        strides(reinterpret_cast<int64_t*>(addresses + 3 * experts)),
        sizes(reinterpret_cast<Sizes*>(strides + 3 * experts)) {
    static_assert(3 * sizeof *addresses + 3 * sizeof *strides + sizeof *sizes <=
                  kCutlassBytesPerExpert);
  }

  std::byte** addresses;  // these two have those of a, then those of b, then those of c
  int64_t* strides;
  Sizes* sizes;
};

// A block takes an expert. One without rows is left out, and its gradient is cleared here.
static __global__ void __launch_bounds__(kThreads)
    describe_kernel(GroupedMatmul matmul, Problems problems) {
  const int expert = static_cast<int>(blockIdx.x);
  const auto [a, b, c] = matmul.part(expert);
  if (a.rows == 0 && matmul.a_transposed && !matmul.accumulate) {
    for (int64_t i = threadIdx.x; i < c.rows * c.columns / 4; i += kThreads)
      store(Floats<4>{}, reinterpret_cast<float*>(c.data) + 4 * i);
  }
  if (threadIdx.x > 0) return;
  int at = expert;
  for (const Operand& x : {a, b, c}) {
    problems.addresses[at] = x.data;
    problems.strides[at] = x.columns;
    at += matmul.groups.experts;
  }
  problems.sizes[expert] = {a.rows == 0 ? 0 : static_cast<int>(c.rows), static_cast<int>(c.columns),
                            static_cast<int>(matmul.a_transposed ? a.rows : a.columns)};
}

inline void check_cutlass(cutlass::Status status) {
  if (status == cutlass::Status::kSuccess) return;
  // CUTLASS has taken the error. Only a fault of the device is still there.
  const cudaError_t fault = cudaPeekAtLastError();
  fail_to_launch(fault != cudaSuccess ? fault : cudaErrorInvalidConfiguration);
}

}  // namespace grappe::cuda
