// Chooses how a GPU computes attention, and sizes the workspace for it. It needs no CUDA, so that a
// run can be planned for GPUs that are not present; tests check it against the real cuDNN.
#pragma once

#include <string_view>

#include "backend/device.h"
#include "base/range.h"

namespace grappe {

struct AttentionShape {
  static AttentionShape of(const Launch& launch);

  Heads heads;
  int64_t sequences = 1;
  int64_t length = 1;
  DType type = DType::bf16;
  bool is_backward = false;
  bool is_deterministic = false;  // the forward pass always is, and leaves this unset
  bool masks_documents = false;
  float softmax_scale = heads.usual_softmax_scale();
  int32_t window = 0;
  bool skips_queries = false;

  auto operator<=>(const AttentionShape&) const = default;
};

enum class AttentionForm : uint8_t {
  matmuls,  // the unfused path, without cuDNN
  causal,   // each sequence is one document
  // Each document is an entry of a ragged batch, so the blocks between documents are skipped.
  ragged,
  // Like `ragged`, for kernels whose workspace grows with entries times the longest length. One
  // ragged batch for each range of lengths keeps the workspace linear in the tokens.
  bucketed,
  bias,  // causal, with the document mask as a matrix that is added to the scores
};

// In the two ragged forms, shorter documents go to the short_attention kernel. That bounds the
// entries of cuDNN's batch for any data, although each padding token is a document of its own.
constexpr int64_t kShortestRagged = 32;

constexpr int64_t kMatmulQueries = 128;  // queries in one chunk of the unfused path

struct AttentionPlan {
  AttentionShape shape;
  AttentionForm form = AttentionForm::matmuls;
  int sm_major = 0;
  std::string_view slow_cause{};  // why a faster form is not used; empty if there is none
  // The op is cut into parts of this size, which run in turn and share the workspace.
  int64_t sequences = 0;
  int32_t key_heads = 0;
  std::vector<Range> lengths{};  // for each cuDNN graph of a part, its entries' lengths

  bool is_ragged() const {
    return form == AttentionForm::ragged || form == AttentionForm::bucketed;
  }
  int64_t rows() const { return sequences * shape.length; }
  int64_t query_heads() const { return int64_t{key_heads} * shape.heads.group(); }
  // The most entries that the batch of the graph for these lengths can have.
  int64_t entries(Range of_lengths) const { return rows() / of_lengths.begin; }
  int64_t bias_columns() const { return round_up(shape.length, 8); }

  // The workspace holds these three in this order. Each is a multiple of 256 bytes.
  int64_t stats_bytes() const;    // the log-sum-exp, as cuDNN lays it out
  int64_t mask_bytes() const;     // the table of documents, or the bias
  int64_t library_bytes() const;  // cuDNN's own
  // Also enough for the unfused path, which is the fallback if cuDNN rejects a graph.
  int64_t workspace_bytes() const;
};

// Picks the fastest form whose workspace fits a small budget, or else the one with the smallest
// workspace.
AttentionPlan plan_attention(const AttentionShape& shape, const GpuKind& gpu);

// Whether the deterministic backward pass would need a large workspace or lose fused attention,
// where the fastest one does not.
bool is_determinism_costly(AttentionShape shape, const GpuKind& gpu);

// The size of one matrix of scores in the unfused path's workspace.
int64_t matmul_scores_bytes(const AttentionShape& shape);

}  // namespace grappe
