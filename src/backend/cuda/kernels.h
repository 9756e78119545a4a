// Declares one function for each op, which queues the op's CUDA kernels. None adds floats
// atomically, so results are bitwise equal from run to run.
#pragma once

#include <cuda_runtime_api.h>

#include "backend/device.h"

namespace grappe::cuda {

class CudaStream;
class CublasMatmul;

// Where an op queues its kernels.
struct Queue {
  CudaStream& stream;
  CublasMatmul& matmuls;
  const GpuKind& gpu;
  bool is_dry_run;  // look up what the op needs, and queue nothing

  // Calls CudaStream::admit, so that kernel files need not include that class.
  cudaStream_t acquire_stream(int launches = 1) const;
};

using Kernel = void(const Launch& launch, const Queue& queue);

Kernel embedding, embedding_backward;
Kernel norm, norm_backward, bias_gradient;
Kernel zero, add, scale, cast, rope;
Kernel swiglu, swiglu_backward, gate;
Kernel causal_conv, causal_conv_backward, delta_rule;
Kernel unfused_attention, cached_attention;
Kernel tiled_delta_rule;  // only for bf16, with heads that fit tiles
Kernel permute, unpermute, grouped_matmul, expert_glu, expert_glu_backward;
Kernel ampere_grouped_matmul,
    hopper_grouped_matmul;  // only for bf16, with widths that are multiples of 8
Kernel row_kernel;          // see backend/rows/row_tools.h
Kernel dequantize, block_diagonal, block_diagonal_backward, add_columns, take_columns;
Kernel softmax_stats, cross_entropy, preference_loss, distillation_loss;
Kernel to_fixed, sum_squares, adamw, outer_update;

// Only for bf16. It leaves the rows of documents from that length on as they are.
void flash_attention(const Launch& launch, int64_t shortest_for_cudnn, const Queue& queue);
void fill_with_zeros(const Operand& x, const Queue& queue);

int64_t column_sums_workspace(const Launch& launch);
int64_t causal_conv_workspace(const Launch& launch);
int64_t delta_rule_workspace(const Launch& launch);
constexpr int64_t kCutlassBytesPerExpert = 64;
constexpr int64_t kCutlassDescriptorBytes = 256
                                            << 10;  // for the copy engine of each of Hopper's SMs
int64_t grouped_matmul_workspace(const Launch& launch);
int64_t cached_attention_workspace(const Launch& launch);

// Throws. Kernel files call it, and so need not compile the formatting of errors.
[[noreturn]] void fail_to_launch(cudaError_t error);

}  // namespace grappe::cuda
