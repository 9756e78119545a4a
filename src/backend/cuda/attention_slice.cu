// Builds the document table and the mask on the GPU, so the host never waits for the positions.
#include "backend/cuda/attention_slice.h"

#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

// exp() makes it 0. Unlike -inf, it gives no NaN where a whole tile of a row is masked.
constexpr float kMaskedBias = -0x1p20F;

struct Listing {
  const int32_t* positions;
  int64_t rows;
  Range lengths;
  int64_t entries;
  int64_t qkv_columns;
  int64_t output_columns;
  int64_t stats_columns;
  DocumentTable table;

  // The rows are cut into windows as long as the shortest wanted document. At most one wanted
  // document begins in each window, and it then covers the window's last row. Returns that
  // document, whose end a binary search finds, or an empty range.
  __device__ Range document_in(int64_t window) const {
    if (window >= entries) return {};
    int64_t inside = (window + 1) * lengths.begin - 1;
    const int64_t begin = inside - positions[inside];
    if (begin < window * lengths.begin) return {};
    int64_t beyond = begin + lengths.end < rows ? begin + lengths.end : rows;
    while (beyond - inside > 1) {
      const int64_t middle = (inside + beyond) / 2;
      (positions[middle] == middle - begin ? inside : beyond) = middle;
    }
    return lengths.contains(beyond - begin) ? Range{begin, beyond} : Range{};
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
  const int warp = static_cast<int>(threadIdx.x) / kLanes;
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

void list_documents(const AttentionSlice& part, Range lengths, const Queue& queue) {
  const AttentionPlan& plan = part.plan;
  start(queue, list_kernel, 1,
        Listing{.positions = part.positions(),
                .rows = plan.rows(),
                .lengths = lengths,
                .entries = plan.entries(lengths),
                .qkv_columns = plan.shape.heads.qkv_columns(),
                .output_columns = plan.shape.heads.query_columns(),
                .stats_columns = plan.query_heads(),
                .table = part.table()});
}

void write_document_bias(const AttentionSlice& part, const Queue& queue) {
  constexpr int kPack = 8;
  const int32_t* positions = part.positions();
  auto* bias = reinterpret_cast<Bf16*>(part.mask());
  const int64_t length = part.plan.shape.length;
  const int64_t columns = part.plan.bias_columns();
  for_each(queue, part.plan.rows() * columns / kPack, [=] __device__(int64_t pack) {
    const int64_t row = pack * kPack / columns;
    const int64_t first_key = pack * kPack % columns;
    const int64_t first_visible = row % length - positions[row];
    Floats<kPack> values;
    for (int i = 0; i < kPack; ++i) values[i] = first_key + i < first_visible ? kMaskedBias : 0;
    store(values, bias + pack * kPack);
  });
}

// The op's statistics are [sequences, heads, length]. cuDNN's are [rows, heads] in the ragged form,
// and otherwise [entries, heads, longest].
void move_stats(const AttentionSlice& part, Range lengths, const Queue& queue) {
  const AttentionPlan& plan = part.plan;
  const bool is_backward = plan.shape.is_backward;
  const bool is_by_rows = plan.form == AttentionForm::ragged;
  const bool is_bucketed = plan.form == AttentionForm::bucketed;
  const Heads all = plan.shape.heads;
  const int64_t heads = plan.query_heads();
  const int64_t length = plan.shape.length;
  const int64_t longest = lengths.end - 1;
  const DocumentTable table = part.table();
  float* cudnn_stats = part.stats();
  float* op_stats = (is_backward ? part.launch.inputs[3] : part.launch.outputs[1]).as<float>() +
                    (part.first_sequence * all.query + part.first_query_head()) * length;
  const int64_t count = heads * (is_by_rows ? plan.rows() : plan.entries(lengths) * longest);
  for_each(queue, count, [=] __device__(int64_t i) {
    const int64_t head = (is_by_rows ? i : i / longest) % heads;
    const int64_t entry = i / longest / heads;
    int64_t row = is_by_rows ? i / heads : entry * length + i % longest;
    if (is_bucketed) {
      if (i % longest >= table.lengths[entry]) {
        cudnn_stats[i] = 0;
        return;
      }
      row = table.stats_offsets[entry] / heads + i % longest;
    }
    float& op_stat = op_stats[(row / length * all.query + head) * length + row % length];
    if (is_backward) {
      cudnn_stats[i] = op_stat;
    } else {
      op_stat = cudnn_stats[i];
    }
  });
}

}  // namespace grappe::cuda
