// Builds the document table on the GPU, so the host never waits for the positions.
#include "backend/cuda/attention_slice.h"

#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

struct Listing {
  const int32_t* positions;
  int64_t rows;
  int64_t length;
  int64_t entries;
  int64_t qkv_columns;
  int64_t output_columns;
  int64_t stats_columns;
  DocumentTable table;

  // Each sequence is cut into windows as long as the shortest wanted document. At most one wanted
  // document begins in each window, and it then covers the window's last row. Returns that
  // document, or an empty range.
  __device__ Range document_in(int64_t window) const {
    if (window >= entries) return {};
    const int64_t windows = length / kShortestRagged;
    const int64_t first = window / windows * length + window % windows * kShortestRagged;
    const Range document = document_of(first + kShortestRagged - 1, length, positions);
    return document.begin >= first && document.size() >= kShortestRagged ? document : Range{};
  }

  __device__ void write(int64_t entry, Range document) const {
    table.qkv_offsets[entry] = document.begin * qkv_columns;
    table.output_offsets[entry] = document.begin * output_columns;
    table.stats_offsets[entry] = document.begin * stats_columns;
    if (entry < entries) table.lengths[entry] = static_cast<int32_t>(document.size());
  }
};

// Runs as one block. Each thread takes a window, and finds its entry by counting the documents of
// the threads before it.
__global__ void __launch_bounds__(kThreads) list_kernel(Listing listing) {
  __shared__ int found_by_warp[kWarps];  // NOLINT(modernize-avoid-c-arrays)
  const int warp = warp_index();
  int64_t listed = 0;
  for (int64_t first = 0; first < listing.entries; first += kThreads) {
    const Range document = listing.document_in(first + threadIdx.x);
    const unsigned found = __ballot_sync(kAllLanes, !document.empty());
    if (lane_index() == 0) found_by_warp[warp] = __popc(found);
    __syncthreads();
    int64_t entry = listed + __popc(found & ((1U << lane_index()) - 1));
    for (int other = 0; other < kWarps; ++other) {
      if (other < warp) entry += found_by_warp[other];
      listed += found_by_warp[other];
    }
    if (!document.empty()) listing.write(entry, document);
    __syncthreads();  // the next round writes the counts again
  }
  for (int64_t entry = listed + threadIdx.x; entry <= listing.entries; entry += kThreads)
    listing.write(entry, {listing.rows, listing.rows});
}

}  // namespace

void list_documents(const AttentionSlice& part, const Queue& queue) {
  const AttentionPlan& plan = part.plan;
  start(queue, list_kernel, 1,
        Listing{.positions = part.positions(),
                .rows = plan.rows(),
                .length = plan.shape.length,
                .entries = plan.entries(),
                .qkv_columns = plan.shape.heads.qkv_columns(),
                .output_columns = plan.shape.heads.query_columns(),
                .stats_columns = plan.query_heads(),
                .table = part.table()});
}

// The op's statistics are [sequences, heads, length], as are cuDNN's for its part. In the ragged
// form, cuDNN's are [rows, heads].
void move_stats(const AttentionSlice& part, const Queue& queue) {
  const AttentionPlan& plan = part.plan;
  const bool is_backward = plan.shape.is_backward;
  const bool is_by_rows = plan.form == AttentionForm::ragged;
  const Heads all = plan.shape.heads;
  const int64_t heads = plan.query_heads();
  const int64_t length = plan.shape.length;
  float* cudnn_stats = part.stats();
  float* op_stats = (is_backward ? part.launch.inputs[3] : part.launch.outputs[1]).as<float>() +
                    (part.first_sequence * all.query + part.first_query_head()) * length;
  for_each(queue, heads * plan.rows(), [=] __device__(int64_t i) {
    const int64_t head = (is_by_rows ? i : i / length) % heads;
    const int64_t row = is_by_rows ? i / heads : i / length / heads * length + i % length;
    float& op_stat = op_stats[(row / length * all.query + head) * length + row % length];
    if (is_backward) {
      cudnn_stats[i] = op_stat;
    } else {
      op_stat = cudnn_stats[i];
    }
  });
}

}  // namespace grappe::cuda
