#pragma once

#include <cuda_runtime_api.h>

#include "backend/device.h"

// One function for each op, which queues its kernels. None adds floats atomically, so results are
// the same bits from run to run.

namespace grappe::cuda {

class CudaStream;
class CublasMatmul;

struct Queue {
  CudaStream& stream;
  CublasMatmul& matmuls;
  bool is_rehearsal;  // look up what the op needs, and queue nothing

  // As CudaStream::admit, which kernel files then need not compile.
  cudaStream_t admit(int launches = 1) const;
};

using Kernel = void(const Launch& launch, const Queue& queue);

Kernel embedding, embedding_backward;
Kernel norm, norm_backward, bias_gradient;
Kernel zero, add, scale, swiglu, swiglu_backward, cast, rope;
Kernel unfused_attention, cached_attention;
Kernel short_attention;  // of the documents below kShortestRagged alone
Kernel softmax_stats, cross_entropy;
Kernel to_fixed, sum_squares, adamw, outer_update;

void fill_with_zeros(const Operand& x, const Queue& queue);

int64_t column_sums_workspace(const Launch& launch);
int64_t cached_attention_workspace(const Launch& launch);

// Throws. Kernel files call it, and so need not compile the formatting of errors.
[[noreturn]] void fail_to_launch(cudaError_t error);

}  // namespace grappe::cuda
