// Takes cuDNN where it supports the shape within a budget of workspace, and estimates that
// workspace.
#include "backend/attention_plan.h"

#include <algorithm>
#include <bit>

namespace grappe {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;
constexpr int kHopper = 9;
constexpr int kBlackwell = 10;  // the data-centre GPUs; sm_120 has Ampere's kernels

// The memory is rounded down to a power of two, so that all GPUs of one model get the same plan.
int64_t workspace_budget(const GpuKind& gpu) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(gpu.memory_bytes))) / 32;
}

// Empty if it can be fused.
std::string_view why_unfused(const AttentionShape& shape) {
  if (shape.type != DType::bf16) return "unfused matmuls, since fused attention needs bf16";
  if (shape.heads.size % 8 != 0 || shape.heads.size > 256)
    return "unfused matmuls, since fused attention needs a head size that is a multiple of 8, up "
           "to 256";
  return "";
}

bool suits_cudnn(const AttentionShape& shape, int sm_major) {
  if (shape.length == 1 || shape.skips_queries) return false;
  if (shape.is_backward && shape.heads.size > 128 && sm_major != kHopper) return false;
  if (!shape.masks_documents) return true;
  // Elsewhere the workspace of a ragged batch grows with its entries times the longest length.
  const bool has_ragged_kernel =
      shape.heads.size % 16 == 0 &&
      (sm_major == kBlackwell || (sm_major == kHopper && !shape.is_deterministic));
  const bool sees_far = shape.window == 0 || shape.window >= kShortestRagged;
  return has_ragged_kernel && sees_far && shape.length >= 2 * kShortestRagged;
}

int64_t cudnn_bytes(const AttentionPlan& plan) {
  return plan.stats_bytes() + plan.table_bytes() + plan.library_bytes();
}

// Two spans for each row. The backward pass adds two stats for each query head, and under GQA that
// head's gradients of its key and value.
int64_t flash_bytes(const AttentionShape& shape) {
  const Heads heads = shape.heads;
  int64_t row_bytes = 16;
  if (shape.is_backward) row_bytes += int64_t{8} * heads.query;
  if (shape.is_backward && heads.group() > 1)
    row_bytes += 2 * heads.query_columns() * size_of(DType::bf16);
  return round_up(shape.sequences * shape.length, kFlashRows) * row_bytes;
}

// Picks the largest equal parts whose workspace fits `bytes`. It reduces the sequences of a part
// first, and then its heads.
void cut_into_parts(AttentionPlan& plan, int64_t bytes) {
  const AttentionShape& shape = plan.shape;
  const auto is_too_large = [&] { return cudnn_bytes(plan) > bytes; };
  while (plan.sequences > 1 && (shape.sequences % plan.sequences != 0 || is_too_large()))
    --plan.sequences;
  if (plan.form == AttentionForm::ragged) return;  // its workspace covers all heads anyway
  while (plan.key_heads > 1 && (shape.heads.key_value % plan.key_heads != 0 || is_too_large()))
    --plan.key_heads;
}

int64_t unaligned_library_bytes(const AttentionPlan& plan) {
  const AttentionShape& shape = plan.shape;
  const bool is_ragged = plan.form == AttentionForm::ragged;
  const int64_t descriptors = 65536 + (is_ragged ? 1024 * plan.entries() : 0);
  if (!shape.is_backward) return descriptors;
  if (is_ragged) {
    // For each token, fp32 rows as wide as qkv: one to accumulate the queries' gradients, and two
    // for each query head of a GQA group.
    const int64_t group = shape.heads.group();
    const int64_t rows = (shape.is_deterministic ? 0 : 1) + (group > 1 ? 2 * group : 0);
    const int64_t floats = rows * shape.heads.qkv_columns();
    return descriptors + plan.rows() * (floats + plan.query_heads()) * 4;
  }
  // For each query, cuDNN keeps accumulators for the three gradients and one sum for the softmax.
  const int64_t longest = round_up(shape.length, 128);
  const int64_t size = round_up(shape.heads.size, 64);
  // For a single tile, Blackwell takes Ampere's kernel.
  const bool sums_keys_in_bf16 =
      plan.sm_major == kHopper || (plan.sm_major == kBlackwell && longest > 128);
  int64_t head_bytes = longest * (size * (sums_keys_in_bf16 ? 8 : 12) + 4);
  if (shape.is_deterministic && plan.sm_major != kBlackwell)
    head_bytes += longest * longest * size_of(DType::bf16);  // the gradients of all scores
  return descriptors + plan.entries() * plan.query_heads() * head_bytes;
}

}  // namespace

AttentionShape AttentionShape::of(const Launch& launch) {
  const auto& attention = launch.op.forward<ops::Attention>();
  const bool is_backward = launch.op.is<ops::AttentionBackward>();
  return {.heads = attention.heads,
          .sequences = launch.inputs[0].rows / attention.seq_len,
          .length = attention.seq_len,
          .type = launch.inputs[0].type,
          .is_backward = is_backward,
          .is_deterministic = is_backward && launch.op.as<ops::AttentionBackward>().deterministic,
          .masks_documents = attention.masks_documents,
          .softmax_scale = attention.softmax_scale,
          .window = attention.window,
          .skips_queries = attention.query_parts > 1};
}

int64_t AttentionPlan::stats_bytes() const {
  return round_up(rows() * query_heads() * size_of(DType::f32), kWorkspaceAlignment);
}

int64_t AttentionPlan::table_bytes() const {
  if (form != AttentionForm::ragged) return 0;
  // Three columns of offsets, and one of lengths.
  return 4 * round_up((entries() + 1) * size_of(DType::i64), kWorkspaceAlignment);
}

int64_t AttentionPlan::library_bytes() const {
  return round_up(unaligned_library_bytes(*this), kWorkspaceAlignment);
}

int64_t AttentionPlan::workspace_bytes() const {
  const int64_t key_sums = shape.length * 2 * shape.heads.key_columns() * size_of(DType::f32);
  return std::max({4 * matmul_scores_bytes(shape) + key_sums,
                   form != AttentionForm::matmuls ? flash_bytes(shape) : 0,
                   uses_cudnn() ? cudnn_bytes(*this) : 0});
}

int64_t matmul_scores_bytes(const AttentionShape& shape) {
  const int64_t scores = shape.heads.key_value * std::min(kMatmulQueries, shape.length);
  return round_up(scores * shape.length * size_of(DType::f32), kWorkspaceAlignment);
}

AttentionPlan plan_attention(const AttentionShape& shape, const GpuKind& gpu) {
  if (const std::string_view cause = why_unfused(shape); !cause.empty())
    return {.shape = shape, .slow_cause = cause};
  AttentionPlan plan{.shape = shape,
                     .form = shape.masks_documents ? AttentionForm::ragged : AttentionForm::causal,
                     .sm_major = gpu.sm_version / 10,
                     .sequences = shape.sequences,
                     .key_heads = shape.heads.key_value};
  if (suits_cudnn(shape, plan.sm_major)) {
    cut_into_parts(plan, workspace_budget(gpu));
    // A workspace that is linear in the tokens is worth exceeding the budget for.
    const bool is_linear = !shape.is_deterministic || plan.sm_major == kBlackwell;
    if (cudnn_bytes(plan) <= (is_linear ? 4 : 1) * workspace_budget(gpu)) return plan;
  }
  return {.shape = shape, .form = AttentionForm::flash};
}

}  // namespace grappe
