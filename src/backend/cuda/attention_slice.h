// Declares the kernels that run around one call of cuDNN's attention. They describe the documents
// to cuDNN, and convert the layout of its softmax statistics.
#pragma once

#include "backend/attention_plan.h"
#include "backend/cuda/kernels.h"

namespace grappe::cuda {

// A ragged batch's entries, in the order of their rows. Unused ones come last, and are empty.
// Offsets count elements from the part's first row, and one more follows the last entry's.
struct DocumentTable {
  int64_t* qkv_offsets;
  int64_t* output_offsets;
  int64_t* stats_offsets;
  int32_t* lengths;
};

// A slice of an attention op (some key heads of some sequences), with its addresses in the
// workspace.
struct AttentionSlice {
  const Launch& launch;
  const AttentionPlan& plan;
  int64_t first_sequence;
  int64_t first_key_head;

  int64_t first_row() const { return first_sequence * plan.shape.length; }
  int64_t first_query_head() const { return first_key_head * plan.shape.heads.group(); }
  const int32_t* positions() const { return launch.positions() + first_row(); }

  float* stats() const { return reinterpret_cast<float*>(launch.workspace); }
  std::byte* table_memory() const { return launch.workspace + plan.stats_bytes(); }
  std::byte* library_workspace() const { return table_memory() + plan.table_bytes(); }
  DocumentTable table() const {
    const auto column = [&](int64_t index) {
      return reinterpret_cast<int64_t*>(table_memory() + index * plan.table_bytes() / 4);
    };
    return {column(0), column(1), column(2), reinterpret_cast<int32_t*>(column(3))};
  }
};

// Fills the table with the documents of kShortestRagged tokens or more.
void list_documents(const AttentionSlice& part, const Queue& queue);
// From cuDNN's layout to the op's after a forward pass, and the other way before a backward one.
void move_stats(const AttentionSlice& part, const Queue& queue);

}  // namespace grappe::cuda
