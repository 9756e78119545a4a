// Which CPU kernel runs each op. An op that has no line here does not compile.
#pragma once

#include <cstdint>

#include "backend/cpu/kernels.h"
#include "backend/rows/row_ops.h"

namespace grappe::cpu {

struct KernelEntry {
  Kernel* run;
  int64_t (*workspace_bytes)(const Launch& launch, int threads) = nullptr;
  Kernel* run_in_pairs = nullptr;  // takes the place of `run` for bf16 with AVX512-BF16
  Kernel* run_on_amx = nullptr;    // the same with AMX
};

inline constexpr KernelEntry kPackedMatmul{packed_matmul, packed_matmul_workspace,
                                           packed_matmul_in_pairs};
inline constexpr KernelEntry kGroupedMatmul{grouped_matmul, grouped_matmul_workspace,
                                            grouped_matmul_in_pairs, grouped_matmul_on_amx};

// clang-format off
inline KernelEntry kernel_for(const ops::Embedding& /*op*/) { return {embedding}; }
inline KernelEntry kernel_for(const ops::EmbeddingBackward& /*op*/) { return {embedding_backward}; }
inline KernelEntry kernel_for(const ops::RmsNorm& /*op*/) { return {rms_norm}; }
inline KernelEntry kernel_for(const ops::AddRmsNorm& /*op*/) { return {rms_norm}; }
inline KernelEntry kernel_for(const ops::RmsNormBackward& /*op*/) { return {rms_norm_backward, norm_workspace}; }
inline KernelEntry kernel_for(const ops::QkNorm& /*op*/) { return {qk_norm}; }
inline KernelEntry kernel_for(const ops::QkNormBackward& /*op*/) { return {qk_norm_backward, norm_workspace}; }
inline KernelEntry kernel_for(const ops::Add& /*op*/) { return {add}; }
inline KernelEntry kernel_for(const ops::Scale& /*op*/) { return {scale}; }
inline KernelEntry kernel_for(const ops::AddBias& /*op*/) { return {add_bias}; }
inline KernelEntry kernel_for(const ops::BiasGradient& /*op*/) { return {bias_gradient}; }
inline KernelEntry kernel_for(const ops::Linear& /*op*/) { return kPackedMatmul; }
inline KernelEntry kernel_for(const ops::LinearInputGradient& /*op*/) { return kPackedMatmul; }
inline KernelEntry kernel_for(const ops::LinearWeightGradient& /*op*/) { return kPackedMatmul; }
inline KernelEntry kernel_for(const ops::Rope& /*op*/) { return {rope}; }
inline KernelEntry kernel_for(const ops::RopeBackward& /*op*/) { return {rope}; }
inline KernelEntry kernel_for(const ops::Attention& /*op*/) { return {attention, attention_workspace, attention_in_pairs, attention_on_amx}; }
inline KernelEntry kernel_for(const ops::AttentionBackward& /*op*/) { return {attention_backward, attention_workspace, attention_backward_in_pairs, attention_backward_on_amx}; }
inline KernelEntry kernel_for(const ops::CachedAttention& /*op*/) { return {cached_attention, cached_attention_workspace}; }
inline KernelEntry kernel_for(const ops::SwiGlu& /*op*/) { return {swiglu}; }
inline KernelEntry kernel_for(const ops::SwiGluBackward& /*op*/) { return {swiglu_backward}; }
inline KernelEntry kernel_for(const ops::Gate& /*op*/) { return {gate}; }
inline KernelEntry kernel_for(const ops::GateBackward& /*op*/) { return {gate}; }
inline KernelEntry kernel_for(const ops::CausalConv& /*op*/) { return {causal_conv, causal_conv_workspace}; }
inline KernelEntry kernel_for(const ops::CausalConvBackward& /*op*/) { return {causal_conv_backward, causal_conv_workspace}; }
inline KernelEntry kernel_for(const ops::DeltaRule& /*op*/) { return {delta_rule, delta_rule_workspace}; }
inline KernelEntry kernel_for(const ops::DeltaRuleBackward& /*op*/) { return {delta_rule, delta_rule_workspace}; }
inline KernelEntry kernel_for(const ops::Cast& /*op*/) { return {cast}; }
inline KernelEntry kernel_for(const ops::SoftmaxStats& /*op*/) { return {softmax_stats}; }
inline KernelEntry kernel_for(const ops::CrossEntropy& /*op*/) { return {cross_entropy}; }
inline KernelEntry kernel_for(const ops::Dequantize& /*op*/) { return {dequantize}; }
inline KernelEntry kernel_for(const ops::BlockDiagonal& /*op*/) { return {block_diagonal}; }
inline KernelEntry kernel_for(const ops::BlockDiagonalBackward& /*op*/) { return {block_diagonal_backward}; }
inline KernelEntry kernel_for(const ops::AddColumns& /*op*/) { return {add_columns}; }
inline KernelEntry kernel_for(const ops::TakeColumns& /*op*/) { return {take_columns}; }
inline KernelEntry kernel_for(const ops::PreferenceLoss& /*op*/) { return {preference_loss}; }
inline KernelEntry kernel_for(const ops::DistillationLoss& /*op*/) { return {distillation_loss}; }
inline KernelEntry kernel_for(const ops::Zero& /*op*/) { return {zero}; }
inline KernelEntry kernel_for(const ops::ToFixedPoint& /*op*/) { return {to_fixed}; }
inline KernelEntry kernel_for(const ops::SumSquares& /*op*/) { return {sum_squares}; }
inline KernelEntry kernel_for(const ops::AdamW& /*op*/) { return {adamw}; }
inline KernelEntry kernel_for(const ops::OuterUpdate& /*op*/) { return {outer_update}; }
inline KernelEntry kernel_for(const ops::Permute& /*op*/) { return {permute}; }
inline KernelEntry kernel_for(const ops::Unpermute& /*op*/) { return {unpermute}; }
inline KernelEntry kernel_for(const ops::GroupedLinear& /*op*/) { return kGroupedMatmul; }
inline KernelEntry kernel_for(const ops::GroupedInputGradient& /*op*/) { return kGroupedMatmul; }
inline KernelEntry kernel_for(const ops::GroupedWeightGradient& /*op*/) { return kGroupedMatmul; }
inline KernelEntry kernel_for(const ops::ExpertGlu& /*op*/) { return {expert_glu}; }
inline KernelEntry kernel_for(const ops::ExpertGluBackward& /*op*/) { return {expert_glu_backward}; }
KernelEntry kernel_for(const rows::RowOp auto& /*op*/) { return {row_kernel}; }
// clang-format on

// The fastest kernel for this launch, on a processor with these instructions.
KernelEntry find_kernel(const Launch& launch, Bf16Instructions bf16);

}  // namespace grappe::cpu
