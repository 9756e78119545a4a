// Declares the CPU's kernels, one function for each op. Each picks its instruction set at run time,
// and orders its sums by shape alone, so that its result is bitwise equal on any number of threads.
#pragma once

#include <cstdint>

#include "backend/cpu/bf16_instructions.h"
#include "backend/cpu/thread_team.h"
#include "backend/device.h"

namespace grappe::cpu {

using Kernel = void(const Launch& launch, const ThreadTeam& team);

Kernel embedding, embedding_backward;
Kernel rms_norm, rms_norm_backward, qk_norm, qk_norm_backward;
Kernel add, scale, add_bias, bias_gradient, cast;
Kernel swiglu, swiglu_backward, gate;
Kernel causal_conv, causal_conv_backward, delta_rule;
Kernel packed_matmul, decoding_matmul;
Kernel rope;
Kernel attention, attention_backward, cached_attention;
Kernel permute, unpermute, grouped_matmul, expert_glu, expert_glu_backward;
Kernel row_kernel;  // see backend/rows/row_tools.h
Kernel dequantize, block_diagonal, block_diagonal_backward, add_columns, take_columns;
Kernel softmax_stats, cross_entropy, preference_loss, distillation_loss;
Kernel zero, to_fixed, sum_squares, adamw, outer_update;
// These take bf16, and need AVX512-BF16. Each needs the same workspace as its namesake above.
Kernel packed_matmul_in_pairs, decoding_matmul_in_pairs, grouped_matmul_in_pairs,
    attention_in_pairs, attention_backward_in_pairs;
// These take bf16, and need AMX.
Kernel amx_matmul, grouped_matmul_on_amx, attention_on_amx, attention_backward_on_amx;

int64_t norm_workspace(const Launch& launch, int threads);
int64_t causal_conv_workspace(const Launch& launch, int threads);
int64_t delta_rule_workspace(const Launch& launch, int threads);
int64_t packed_matmul_workspace(const Launch& launch, int threads);
int64_t amx_matmul_workspace(const Launch& launch, int threads);
int64_t grouped_matmul_workspace(const Launch& launch, int threads);
int64_t attention_workspace(const Launch& launch, int threads);
int64_t cached_attention_workspace(const Launch& launch, int threads);

// Converts `count` elements on the calling thread.
void cast_to_bf16(const float* from, int64_t count, uint16_t* to);

const char* instruction_set();
// The FLOP/s of multiply-adds on registers alone, in fp32 or with these instructions, as the best
// of 20 trials. A round takes about 4 ns.
double peak_flops(const ThreadTeam& team, int rounds,
                  Bf16Instructions bf16 = Bf16Instructions::none);

}  // namespace grappe::cpu
