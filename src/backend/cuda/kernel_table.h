// Which CUDA kernel runs each op. An op that has no line here does not compile.
#pragma once

#include <cstdint>

#include "backend/cuda/cublas_matmul.h"
#include "backend/cuda/kernels.h"
#include "backend/rows/row_ops.h"

namespace grappe::cuda {

struct KernelEntry {
  Kernel* run;
  int64_t (*workspace_bytes)(const Launch& launch) = nullptr;
};

inline constexpr KernelEntry kGroupedMatmul{grouped_matmul, grouped_matmul_workspace};

// Attention goes to cuDNN first, and its workspace depends on the GPU: see attention_plan.h.
// clang-format off
inline KernelEntry kernel_for(const ops::Embedding& /*op*/) { return {embedding}; }
inline KernelEntry kernel_for(const ops::EmbeddingBackward& /*op*/) { return {embedding_backward}; }
inline KernelEntry kernel_for(const ops::RmsNorm& /*op*/) { return {norm}; }
inline KernelEntry kernel_for(const ops::AddRmsNorm& /*op*/) { return {norm}; }
inline KernelEntry kernel_for(const ops::QkNorm& /*op*/) { return {norm}; }
inline KernelEntry kernel_for(const ops::RmsNormBackward& /*op*/) { return {norm_backward, column_sums_workspace}; }
inline KernelEntry kernel_for(const ops::QkNormBackward& /*op*/) { return {norm_backward, column_sums_workspace}; }
inline KernelEntry kernel_for(const ops::Add& /*op*/) { return {add}; }
inline KernelEntry kernel_for(const ops::Scale& /*op*/) { return {scale}; }
inline KernelEntry kernel_for(const ops::AddBias& /*op*/) { return {add}; }
inline KernelEntry kernel_for(const ops::BiasGradient& /*op*/) { return {bias_gradient, column_sums_workspace}; }
inline KernelEntry kernel_for(const ops::Linear& /*op*/) { return {matmul}; }
inline KernelEntry kernel_for(const ops::LinearInputGradient& /*op*/) { return {matmul}; }
inline KernelEntry kernel_for(const ops::LinearWeightGradient& /*op*/) { return {matmul}; }
inline KernelEntry kernel_for(const ops::Rope& /*op*/) { return {rope}; }
inline KernelEntry kernel_for(const ops::RopeBackward& /*op*/) { return {rope}; }
inline KernelEntry kernel_for(const ops::Attention& /*op*/) { return {unfused_attention}; }
inline KernelEntry kernel_for(const ops::AttentionBackward& /*op*/) { return {unfused_attention}; }
inline KernelEntry kernel_for(const ops::CachedAttention& /*op*/) { return {cached_attention, cached_attention_workspace}; }
inline KernelEntry kernel_for(const ops::SwiGlu& /*op*/) { return {swiglu}; }
inline KernelEntry kernel_for(const ops::SwiGluBackward& /*op*/) { return {swiglu_backward}; }
inline KernelEntry kernel_for(const ops::Gate& /*op*/) { return {gate}; }
inline KernelEntry kernel_for(const ops::GateBackward& /*op*/) { return {gate}; }
inline KernelEntry kernel_for(const ops::CausalConv& /*op*/) { return {causal_conv}; }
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

inline KernelEntry find_kernel(const Op& op) {
  return op.visit_kernel<KernelEntry>(
      [](const auto& definition) { return kernel_for(definition); });
}

}  // namespace grappe::cuda
