// Attention within the documents that are too short for cuDNN's ragged batch. A warp takes a token.
// Each lane first takes one token of the document, for the scores, and then eight columns of a
// head, for the weighted sums.
#include "backend/attention_plan.h"
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

constexpr int kColumns = 8;
static_assert(kShortestRagged == kLanes);

struct ShortAttention {
  Heads heads;
  int64_t rows;
  int64_t length;
  float scale;
  const int32_t* positions;
  const Bf16* qkv;
  Bf16* y;
  float* log_sum_exps;
  const Bf16* dy = nullptr;
  Bf16* dqkv = nullptr;

  // Offsets into qkv and its gradient.
  __device__ int64_t query_at(int64_t row, int head) const {
    return row * heads.qkv_columns() + int64_t{head} * heads.size;
  }
  __device__ int64_t key_at(int64_t row, int head) const {
    return query_at(row, heads.query + head / heads.group());
  }
  __device__ int64_t value_at(int64_t row, int head) const {
    return key_at(row, head) + heads.key_columns();
  }
  // Offsets into y and its gradient.
  __device__ int64_t output_at(int64_t row, int head) const {
    return row * heads.query_columns() + int64_t{head} * heads.size;
  }
  __device__ float& log_sum_exp(int64_t row, int head) const {
    return log_sum_exps[(row / length * heads.query + head) * length + row % length];
  }

  // The rows of the document that holds `row`. Empty if it is long, or if `row` is past the end.
  __device__ Range short_document(int64_t row) const {
    if (row >= rows) return {};
    const int64_t begin = row - positions[row];
    const int64_t own = begin + lane_index();
    const unsigned beyond = __ballot_sync(kAllLanes, own >= rows || positions[own] != lane_index());
    return beyond == 0 ? Range{} : Range{begin, begin + __ffs(static_cast<int>(beyond)) - 1};
  }

  __device__ float dot(const Bf16* a, const Bf16* b) const {
    float sum = 0;
    for (int first = 0; first < heads.size; first += kColumns) {
      const Floats<kColumns> left = load<kColumns>(a + first);
      const Floats<kColumns> right = load<kColumns>(b + first);
      for (int i = 0; i < kColumns; ++i) sum = fmaf(left[i], right[i], sum);
    }
    return sum;
  }
  __device__ float score(int64_t query, int64_t key, int head) const {
    return scale * dot(qkv + query_at(query, head), qkv + key_at(key, head));
  }

  struct Pair {
    float weight = 0;
    float dscore = 0;
  };
  __device__ Pair pair(int64_t query, int64_t key, int head) const {
    const Bf16* gradient = dy + output_at(query, head);
    const float weight = expf(score(query, key, head) - log_sum_exp(query, head));
    const float mean = dot(gradient, y + output_at(query, head));
    return {weight, scale * weight * (dot(gradient, qkv + value_at(key, head)) - mean)};
  }

  __device__ int column() const { return lane_index() * kColumns; }

  // Adds this lane's columns of `count` rows, each times the factor of the lane with its index.
  __device__ void add_rows(Floats<kColumns>& sum, float factor, const Bf16* first, int64_t stride,
                           int64_t count) const {
    for (int i = 0; i < count; ++i) {
      const float times = __shfl_sync(kAllLanes, factor, i);
      if (column() >= heads.size) continue;
      const Floats<kColumns> row = load<kColumns>(first + i * stride + column());
      for (int j = 0; j < kColumns; ++j) sum[j] = fmaf(times, row[j], sum[j]);
    }
  }
  __device__ void write(const Floats<kColumns>& sum, Bf16* head) const {
    if (column() < heads.size) store(sum, head + column());
  }
};

__global__ void __launch_bounds__(kThreads) short_forward_kernel(ShortAttention a) {
  const int64_t row = thread_index() / kLanes;
  const Range document = a.short_document(row);
  if (document.empty()) return;
  const Range keys{document.begin, row + 1};
  const int64_t key = keys.begin + lane_index();
  for (int head = 0; head < a.heads.query; ++head) {
    const float score = keys.contains(key) ? a.score(row, key, head) : -INFINITY;
    const float max_score = across_warp(score, Max());
    const float weight = expf(score - max_score);
    const float total = across_warp(weight, Sum());
    Floats<kColumns> sum{};
    a.add_rows(sum, weight / total, a.qkv + a.value_at(keys.begin, head), a.heads.qkv_columns(),
               keys.size());
    a.write(sum, a.y + a.output_at(row, head));
    if (lane_index() == 0) a.log_sum_exp(row, head) = max_score + logf(total);
  }
}

// The token is a query to those before it, and a key to those after it.
__global__ void __launch_bounds__(kThreads) short_backward_kernel(ShortAttention a) {
  const int64_t row = thread_index() / kLanes;
  const Range document = a.short_document(row);
  if (document.empty()) return;
  const Range keys{document.begin, row + 1};
  const Range queries{row, document.end};
  const int64_t key = keys.begin + lane_index();
  const int64_t query = queries.begin + lane_index();
  const int64_t stride = a.heads.qkv_columns();
  for (int first = 0; first < a.heads.query; first += a.heads.group()) {
    Floats<kColumns> dkey{};
    Floats<kColumns> dvalue{};
    for (int head = first; head < first + a.heads.group(); ++head) {
      Floats<kColumns> dquery{};
      const auto earlier = keys.contains(key) ? a.pair(row, key, head) : ShortAttention::Pair();
      a.add_rows(dquery, earlier.dscore, a.qkv + a.key_at(keys.begin, head), stride, keys.size());
      a.write(dquery, a.dqkv + a.query_at(row, head));

      const auto later =
          queries.contains(query) ? a.pair(query, row, head) : ShortAttention::Pair();
      a.add_rows(dkey, later.dscore, a.qkv + a.query_at(row, head), stride, queries.size());
      a.add_rows(dvalue, later.weight, a.dy + a.output_at(row, head), a.heads.query_columns(),
                 queries.size());
    }
    a.write(dkey, a.dqkv + a.key_at(row, first));
    a.write(dvalue, a.dqkv + a.value_at(row, first));
  }
}

}  // namespace

void short_attention(const Launch& launch, const Queue& queue) {
  const auto& op = launch.op.forward<ops::Attention>();
  const bool is_backward = launch.op.is<ops::AttentionBackward>();
  const std::vector<Operand>& in = launch.inputs;
  const ShortAttention attention{
      .heads = op.heads,
      .rows = in[0].rows,
      .length = op.seq_len,
      .scale = op.softmax_scale,
      .positions = launch.positions(),
      .qkv = in[is_backward ? 1 : 0].as<Bf16>(),
      .y = (is_backward ? in[2] : launch.outputs[0]).as<Bf16>(),
      .log_sum_exps = (is_backward ? in[3] : launch.outputs[1]).as<float>(),
      .dy = is_backward ? in[0].as<Bf16>() : nullptr,
      .dqkv = is_backward ? launch.outputs[0].as<Bf16>() : nullptr};
  start(queue, is_backward ? short_backward_kernel : short_forward_kernel,
        ceil_div(attention.rows, kWarps), attention);
}

}  // namespace grappe::cuda
