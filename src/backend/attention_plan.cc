// Tries the forms that cuDNN supports, fastest first, and estimates the workspace of each.
#include "backend/attention_plan.h"

#include <algorithm>
#include <bit>

namespace grappe {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;
constexpr int64_t kBucketRatio = 4;  // a bucket's longest document over its shortest
constexpr int kAmpere = 8;
constexpr int kHopper = 9;
constexpr int kBlackwell = 10;  // the data-centre GPUs; sm_120 has Ampere's kernels

// Rounded down to a power of two, so that all GPUs of one model get the same plan.
int64_t nominal_memory(const GpuKind& gpu) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(gpu.memory_bytes)));
}
int64_t workspace_budget(const GpuKind& gpu) { return nominal_memory(gpu) / 32; }
int64_t workspace_limit(const GpuKind& gpu) { return nominal_memory(gpu) / 6; }

// Empty if cuDNN can run this shape.
std::string_view why_cudnn_is_unusable(const AttentionShape& shape, int sm_major) {
  if (shape.type != DType::bf16) return "unfused matmuls, since cuDNN's attention has no fp32";
  if (shape.heads.size % 8 != 0)
    return "unfused matmuls, since cuDNN needs a head size that is a multiple of 8";
  const int max_head_size = shape.is_backward && sm_major != kHopper ? 128 : 256;
  if (shape.heads.size > max_head_size)
    return "unfused matmuls, since the head size is above what cuDNN takes on this GPU";
  if (shape.length == 1) return "unfused matmuls, since cuDNN takes no sequences of one token";
  if (shape.skips_queries)
    return "unfused matmuls, since there are more context ranks than can divide the heads";
  if (shape.masks_documents && shape.window > 0 && shape.window < kShortestRagged)
    return "unfused matmuls, since the kernel for short documents has no window";
  return "";
}

bool has_ragged_kernel(const AttentionShape& shape, int sm_major) {
  if (!shape.is_backward || sm_major == kHopper || sm_major == kBlackwell) return true;
  return sm_major == kAmpere && !shape.is_deterministic;
}

// The forms that cuDNN supports for this shape, fastest first.
std::vector<AttentionForm> possible_forms(const AttentionShape& shape, int sm_major) {
  if (!shape.masks_documents) return {AttentionForm::causal};
  std::vector<AttentionForm> forms;
  const bool sizes_workspace_by_tokens =
      (sm_major == kHopper || sm_major == kBlackwell) && shape.heads.size % 16 == 0;
  const bool keeps_all_scores = shape.is_deterministic && sm_major == kHopper;
  if (sizes_workspace_by_tokens && !keeps_all_scores) forms.push_back(AttentionForm::ragged);
  if (has_ragged_kernel(shape, sm_major)) forms.push_back(AttentionForm::bucketed);
  if (shape.is_backward && sm_major != kBlackwell) forms.push_back(AttentionForm::bias);
  return forms;
}

std::string_view cause_of_bias(const AttentionShape& shape, int sm_major) {
  if (has_ragged_kernel(shape, sm_major))
    return "the blocks between documents are computed, since skipping them takes too much memory";
  if (sm_major == kAmpere)
    return "the blocks between documents are computed, since exact mode on this GPU cannot skip "
           "them";
  return "the blocks between documents are computed, since cuDNN cannot skip them on this GPU";
}

std::vector<Range> lengths_of_graphs(AttentionForm form, int64_t length) {
  if (form == AttentionForm::causal || form == AttentionForm::bias) return {{length, length + 1}};
  std::vector<Range> lengths;
  for (int64_t longest = length; longest >= kShortestRagged; longest = lengths.back().begin - 1) {
    const int64_t shortest = form == AttentionForm::bucketed ? longest / kBucketRatio + 1 : 0;
    lengths.push_back({std::max(shortest, kShortestRagged), longest + 1});
  }
  return lengths;
}

int64_t fused_bytes(const AttentionPlan& plan) {
  return plan.stats_bytes() + plan.mask_bytes() + plan.library_bytes();
}

// Picks the largest equal parts whose workspace fits `bytes`. It reduces the sequences of a part
// first, and then its heads.
void cut_into_parts(AttentionPlan& plan, int64_t bytes) {
  const AttentionShape& shape = plan.shape;
  const auto is_too_large = [&] { return fused_bytes(plan) > bytes; };
  while (plan.sequences > 1 && (shape.sequences % plan.sequences != 0 || is_too_large()))
    --plan.sequences;
  if (plan.form == AttentionForm::ragged) return;  // its workspace covers all heads anyway
  while (plan.key_heads > 1 && (shape.heads.key_value % plan.key_heads != 0 || is_too_large()))
    --plan.key_heads;
}

int64_t library_bytes_of_graph(const AttentionPlan& plan, Range lengths) {
  const AttentionShape& shape = plan.shape;
  const int64_t entries = plan.entries(lengths);
  const int64_t descriptors = 65536 + (plan.is_ragged() ? 1024 * entries : 0);
  if (!shape.is_backward) return descriptors;
  if (plan.form == AttentionForm::ragged) {
    // For each token, fp32 rows as wide as qkv: one to accumulate the queries' gradients, and two
    // for each query head of a GQA group.
    const int64_t group = shape.heads.group();
    const int64_t rows = (shape.is_deterministic ? 0 : 1) + (group > 1 ? 2 * group : 0);
    const int64_t floats = rows * shape.heads.qkv_columns();
    return descriptors + plan.rows() * (floats + plan.query_heads()) * 4;
  }
  // For each query, cuDNN keeps accumulators for the three gradients and one sum for the softmax.
  const int64_t longest = round_up(lengths.end - 1, 128);
  const int64_t size = round_up(shape.heads.size, 64);
  // For a single tile, Blackwell takes Ampere's kernel.
  const bool sums_keys_in_bf16 =
      plan.sm_major == kHopper || (plan.sm_major == kBlackwell && longest > 128);
  int64_t head_bytes = longest * (size * (sums_keys_in_bf16 ? 8 : 12) + 4);
  if (shape.is_deterministic && plan.sm_major != kBlackwell)
    head_bytes += longest * longest * size_of(DType::bf16);  // the gradients of all scores
  return descriptors + entries * plan.query_heads() * head_bytes;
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
  const int64_t slots = rows() * (form == AttentionForm::bucketed ? kBucketRatio : 1);
  return round_up(slots * query_heads() * size_of(DType::f32), kWorkspaceAlignment);
}

int64_t AttentionPlan::mask_bytes() const {
  if (form == AttentionForm::bias)
    return round_up(rows() * bias_columns() * size_of(DType::bf16), kWorkspaceAlignment);
  if (!is_ragged()) return 0;
  // Three columns of offsets, and one of lengths.
  return 4 * round_up((rows() / kShortestRagged + 1) * size_of(DType::i64), kWorkspaceAlignment);
}

int64_t AttentionPlan::library_bytes() const {
  int64_t largest = 0;
  for (const Range each : lengths) largest = std::max(largest, library_bytes_of_graph(*this, each));
  return round_up(largest, kWorkspaceAlignment);
}

int64_t AttentionPlan::workspace_bytes() const {
  const int64_t key_sums = shape.length * 2 * shape.heads.key_columns() * size_of(DType::f32);
  return std::max(fused_bytes(*this), 4 * matmul_scores_bytes(shape) + key_sums);
}

int64_t matmul_scores_bytes(const AttentionShape& shape) {
  const int64_t scores = shape.heads.key_value * std::min(kMatmulQueries, shape.length);
  return round_up(scores * shape.length * size_of(DType::f32), kWorkspaceAlignment);
}

AttentionPlan plan_attention(const AttentionShape& shape, const GpuKind& gpu) {
  const int sm_major = gpu.sm_version / 10;
  if (const std::string_view cause = why_cudnn_is_unusable(shape, sm_major); !cause.empty())
    return {.shape = shape, .slow_cause = cause};

  std::optional<AttentionPlan> best;
  for (const AttentionForm form : possible_forms(shape, sm_major)) {
    AttentionPlan plan{.shape = shape,
                       .form = form,
                       .sm_major = sm_major,
                       .sequences = shape.sequences,
                       .key_heads = shape.heads.key_value,
                       .lengths = lengths_of_graphs(form, shape.length)};
    cut_into_parts(plan, workspace_budget(gpu));
    if (!best || fused_bytes(plan) < fused_bytes(*best)) best = std::move(plan);
    if (fused_bytes(*best) <= workspace_budget(gpu)) break;
  }
  if (fused_bytes(*best) > workspace_limit(gpu)) {
    return {.shape = shape,
            .slow_cause = "unfused matmuls, since cuDNN's workspace at this length is too large"};
  }
  if (best->form == AttentionForm::bias) best->slow_cause = cause_of_bias(shape, sm_major);
  return *best;
}

bool is_determinism_costly(AttentionShape shape, const GpuKind& gpu) {
  shape.is_backward = true;
  shape.is_deterministic = false;
  const AttentionPlan fastest = plan_attention(shape, gpu);
  shape.is_deterministic = true;
  const AttentionPlan deterministic = plan_attention(shape, gpu);
  if (deterministic.form == AttentionForm::matmuls) return fastest.form != AttentionForm::matmuls;
  return deterministic.workspace_bytes() >
         std::max(workspace_budget(gpu), fastest.workspace_bytes());
}

}  // namespace grappe
