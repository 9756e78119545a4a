// The sizes of a GPU's delta rule on tensor cores. It needs no CUDA, so that a run can be planned
// for GPUs that are not present.
#pragma once

#include "backend/device.h"

namespace grappe {

struct TiledDeltaSizes {
  // Two squares in bf16, four factors for each token, and one for the chunk.
  static constexpr int64_t kChunkBytes =
      (4 * ops::DeltaRule::kChunk + 16) * ops::DeltaRule::kChunk + 16;

  static bool fit(const Launch& launch) {
    return launch.inputs[0].type == DType::bf16 &&
           launch.op.forward<ops::DeltaRule>().heads.fit_tiles();
  }

  explicit TiledDeltaSizes(const Launch& launch) : rows(launch.inputs[0].rows) {
    const auto& op = launch.op.forward<ops::DeltaRule>();
    heads = rows / op.seq_len * op.heads.values;
    chunks = heads * op.chunks();
    if (launch.op.is<ops::DeltaRule>()) return;
    dstates = chunks * op.heads.key_size * op.heads.value_size;
    w = rows * op.heads.value_columns();
    head_gradients = op.heads.group() > 1 ? rows * 2 * op.heads.state_rows() : 0;
  }

  int64_t workspace_bytes() const {
    return chunks * kChunkBytes + (dstates + w + head_gradients) * size_of(DType::bf16);
  }

  int64_t rows;
  int64_t heads = 0;  // these two count each value head of each sequence
  int64_t chunks = 0;
  int64_t dstates = 0;  // these three are elements of the workspace
  int64_t w = 0;
  int64_t head_gradients = 0;
};

}  // namespace grappe
