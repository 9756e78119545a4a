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
  matmuls,  // the unfused path
  flash,    // Grappe's own fused kernels
  causal,   // cuDNN, where each sequence is one document
  // cuDNN takes the long documents, as the entries of a ragged batch, and `flash` the others.
  ragged,
};

// cuDNN is faster on a long document. But its batch needs an entry for each document that the rows
// could hold, and the empty ones take time too.
constexpr int64_t kShortestRagged = 2048;

constexpr int64_t kFlashRows = 128;      // the `flash` form pads its tables to a multiple of this
constexpr int64_t kMatmulQueries = 128;  // queries in one chunk of the unfused path

struct AttentionPlan {
  AttentionShape shape;
  AttentionForm form = AttentionForm::matmuls;
  int sm_major = 0;
  std::string_view slow_cause{};  // why the op is unfused
  // For cuDNN, the op is cut into parts of this size, which run in turn and share the workspace.
  int64_t sequences = 0;
  int32_t key_heads = 0;

  bool uses_cudnn() const { return form == AttentionForm::causal || form == AttentionForm::ragged; }
  int64_t rows() const { return sequences * shape.length; }
  int64_t query_heads() const { return int64_t{key_heads} * shape.heads.group(); }
  // The most that cuDNN's batch can have.
  int64_t entries() const {
    return form == AttentionForm::ragged ? sequences * (shape.length / kShortestRagged) : sequences;
  }

  // For cuDNN, the workspace holds these three in this order. Each is a multiple of 256 bytes.
  int64_t stats_bytes() const;    // the log-sum-exp, as cuDNN lays it out
  int64_t table_bytes() const;    // the list of documents
  int64_t library_bytes() const;  // cuDNN's own
  // Also enough for the unfused path, which checks the others, and for `flash`, which is the
  // fallback if cuDNN rejects a graph.
  int64_t workspace_bytes() const;
};

// Picks the fastest form whose workspace fits a small budget.
AttentionPlan plan_attention(const AttentionShape& shape, const GpuKind& gpu);

// The size of one matrix of scores in the unfused path's workspace.
int64_t matmul_scores_bytes(const AttentionShape& shape);

}  // namespace grappe
