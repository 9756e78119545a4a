// Attention as separate matmuls and a softmax: the fallback for what cuDNN rejects, and a check on
// cuDNN. It takes a chunk of queries of one head of each GQA group at a time, batched over the key
// heads, so scores are [key heads, chunk, keys].
#include "backend/attention_plan.h"
#include "backend/cuda/cublas_matmul.h"
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

struct Workspace {
  explicit Workspace(const Launch& launch)
      : length(launch.op.forward<ops::Attention>().seq_len),
        score_bytes(matmul_scores_bytes(AttentionShape::of(launch))),
        base(launch.workspace) {}

  // Parts 0 and 1 are the scores and the weights' gradients, in fp32. Parts 2 and 3 are the weights
  // and the scores' gradients, as matmul operands. Part 4 sums the gradients of keys and values.
  std::byte* part(int index) const { return base + index * score_bytes; }

  int64_t length;
  int64_t score_bytes;
  std::byte* base;
};

// A warp takes one query.
struct Rows {
  int64_t count;  // of all key heads
  int queries;
  int first;  // the position of query 0
  int first_key;
  int keys;
  int64_t totals_stride;  // between key heads
  float scale;
  int window;
  const int32_t* positions;  // of the sequence's tokens, or null

  // Counted from the first key.
  __device__ Range visible(int64_t row) const {
    const int64_t query = first + row % queries;
    const int64_t earlier = positions != nullptr ? positions[query] : query;
    return Range{query - (window > 0 && earlier >= window ? window - 1 : earlier), query + 1}
        .shifted(-first_key);
  }
  __device__ int64_t total_at(int64_t row) const {
    return row / queries * totals_stride + row % queries;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    softmax_kernel(Rows rows, const float* scores, T* weights, float* log_sum_exps) {
  const int64_t row = thread_index() / kLanes;
  if (row >= rows.count) return;
  const Range visible = rows.visible(row);
  const int64_t own = visible.begin + lane_index();
  scores += row * rows.keys;
  float max_score = -INFINITY;
  for (int64_t j = own; j < visible.end; j += kLanes)
    max_score = fmaxf(max_score, scores[j] * rows.scale);
  max_score = across_warp(max_score, Max());
  float total = 0;
  for (int64_t j = own; j < visible.end; j += kLanes)
    total += expf(scores[j] * rows.scale - max_score);
  total = across_warp(total, Sum());
  for (int j = lane_index(); j < rows.keys; j += kLanes) {
    weights[row * rows.keys + j] = static_cast<T>(
        visible.contains(j) ? expf(scores[j] * rows.scale - max_score) / total : 0.0F);
  }
  if (lane_index() == 0) log_sum_exps[rows.total_at(row)] = max_score + logf(total);
}

// A piece's heads of the output and of its gradient.
template <class T>
struct Outputs {
  const T* y;
  const T* dy;
  int size;
  int64_t query_stride;
  int64_t key_head_stride;

  // The weighted mean of the weights' gradients. It comes from the rounded output, as in cuDNN, or
  // the two would differ widely where a gradient nearly cancels.
  __device__ float mean(const Rows& rows, int64_t row) const {
    const int64_t at = row / rows.queries * key_head_stride + row % rows.queries * query_stride;
    float sum = 0;
    for (int i = lane_index(); i < size; i += kLanes)
      sum = fmaf(static_cast<float>(y[at + i]), static_cast<float>(dy[at + i]), sum);
    return across_warp(sum, Sum());
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    softmax_backward_kernel(Rows rows, Outputs<T> outputs, const float* scores,
                            const float* dweights, const float* log_sum_exps, T* weights,
                            T* dscores) {
  const int64_t row = thread_index() / kLanes;
  if (row >= rows.count) return;
  const int64_t begin = row * rows.keys;
  const Range visible = rows.visible(row);
  const float log_sum_exp = log_sum_exps[rows.total_at(row)];
  const float mean = outputs.mean(rows, row);
  for (int j = lane_index(); j < rows.keys; j += kLanes) {
    const float p = visible.contains(j) ? expf(scores[begin + j] * rows.scale - log_sum_exp) : 0.0F;
    weights[begin + j] = static_cast<T>(p);
    dscores[begin + j] = static_cast<T>(p * (dweights[begin + j] - mean) * rows.scale);
  }
}

// Leaves out the keys that a window hides from all the queries, in runs that keep rows aligned.
Range keys_for(Range queries, int window) {
  return {window > 0 ? std::max<int64_t>(0, queries.begin - window + 1) / 8 * 8 : 0, queries.end};
}

// One chunk of queries, for one query head (`member`) of each GQA group, in one sequence.
struct Piece {
  Piece(const Launch& launch, int64_t sequence, int member, Range queries)
      : heads(launch.op.forward<ops::Attention>().heads),
        space(launch),
        first_row(sequence * space.length),
        member(member),
        queries(queries),
        keys(keys_for(queries, launch.op.forward<ops::Attention>().window)),
        group(heads.group()),
        rows{.count = heads.key_value * queries.size(),
             .queries = static_cast<int>(queries.size()),
             .first = static_cast<int>(queries.begin),
             .first_key = static_cast<int>(keys.begin),
             .keys = static_cast<int>(keys.size()),
             .totals_stride = group * space.length,
             .scale = launch.op.forward<ops::Attention>().softmax_scale,
             .window = launch.op.forward<ops::Attention>().window,
             .positions =
                 launch.positions() != nullptr ? launch.positions() + first_row : nullptr} {}

  MatrixBatch of_queries(const Operand& x) const {
    const int64_t at = (first_row + queries.begin) * x.columns + int64_t{member} * heads.size;
    return {.data = x.data + at * size_of(x.type),
            .type = x.type,
            .rows = queries.size(),
            .columns = heads.size,
            .row_stride = x.columns,
            .batch_stride = group * heads.size};
  }
  MatrixBatch of_keys(const Operand& qkv, bool values) const {
    const int64_t at = (first_row + keys.begin) * qkv.columns + heads.query_columns() +
                       (values ? heads.key_columns() : 0);
    return {.data = qkv.data + at * size_of(qkv.type),
            .type = qkv.type,
            .rows = keys.size(),
            .columns = heads.size,
            .row_stride = qkv.columns,
            .batch_stride = heads.size};
  }
  MatrixBatch scores(int part, DType type) const {
    return {.data = space.part(part),
            .type = type,
            .rows = queries.size(),
            .columns = keys.size(),
            .row_stride = keys.size(),
            .batch_stride = queries.size() * keys.size()};
  }
  MatrixBatch key_sums(bool values) const {
    return {.data = space.part(4) +
                    (2 * keys.begin + (values ? 1 : 0)) * heads.key_columns() * size_of(DType::f32),
            .type = DType::f32,
            .rows = keys.size(),
            .columns = heads.size,
            .row_stride = 2 * heads.key_columns(),
            .batch_stride = heads.size};
  }
  float* log_sum_exps(const Operand& all) const {
    return all.as<float>() + first_row * heads.query + member * space.length + queries.begin;
  }
  void multiply(const Queue& queue, const MatrixBatch& a, const MatrixBatch& b,
                const MatrixBatch& c, bool accumulate = false) const {
    queue.matmuls.multiply(
        {.a = a, .b = b, .c = c, .count = heads.key_value, .accumulate = accumulate}, queue);
  }

  Heads heads;
  Workspace space;
  int64_t first_row;
  int member;
  Range queries;
  Range keys;
  int64_t group;
  Rows rows;
};

template <class T>
void attend(const Launch& launch, const Queue& queue, const Piece& p) {
  const Operand& qkv = launch.inputs[0];
  const MatrixBatch scores = p.scores(0, DType::f32);
  const MatrixBatch weights = p.scores(2, qkv.type);
  p.multiply(queue, p.of_queries(qkv), p.of_keys(qkv, false).transposed(), scores);
  start(queue, softmax_kernel<T>, ceil_div(p.rows.count, kWarps), p.rows,
        reinterpret_cast<float*>(scores.data), reinterpret_cast<T*>(weights.data),
        p.log_sum_exps(launch.outputs[1]));
  p.multiply(queue, weights, p.of_keys(qkv, true), p.of_queries(launch.outputs[0]));
}

template <class T>
void attend_backward(const Launch& launch, const Queue& queue, const Piece& p) {
  const Operand& qkv = launch.inputs[1];
  const MatrixBatch dy = p.of_queries(launch.inputs[0]);
  const MatrixBatch scores = p.scores(0, DType::f32);
  const MatrixBatch dweights = p.scores(1, DType::f32);
  const MatrixBatch weights = p.scores(2, qkv.type);
  const MatrixBatch dscores = p.scores(3, qkv.type);
  p.multiply(queue, p.of_queries(qkv), p.of_keys(qkv, false).transposed(), scores);
  p.multiply(queue, dy, p.of_keys(qkv, true).transposed(), dweights);
  const Outputs<T> outputs{.y = reinterpret_cast<T*>(p.of_queries(launch.inputs[2]).data),
                           .dy = reinterpret_cast<T*>(dy.data),
                           .size = p.heads.size,
                           .query_stride = dy.row_stride,
                           .key_head_stride = dy.batch_stride};
  start(queue, softmax_backward_kernel<T>, ceil_div(p.rows.count, kWarps), p.rows, outputs,
        reinterpret_cast<float*>(scores.data), reinterpret_cast<float*>(dweights.data),
        p.log_sum_exps(launch.inputs[3]), reinterpret_cast<T*>(weights.data),
        reinterpret_cast<T*>(dscores.data));
  p.multiply(queue, dscores, p.of_keys(qkv, false), p.of_queries(launch.outputs[0]));
  p.multiply(queue, dscores.transposed(), p.of_queries(qkv), p.key_sums(false), true);
  p.multiply(queue, weights.transposed(), dy, p.key_sums(true), true);
}

template <class T>
void store_key_gradients(const Queue& queue, const Operand& sums, Heads heads, T* dqkv) {
  const auto* from = sums.as<float>();
  const int64_t width = sums.columns;
  for_each(queue, sums.size(), [=] __device__(int64_t i) {
    dqkv[i / width * heads.qkv_columns() + heads.query_columns() + i % width] =
        static_cast<T>(from[i]);
  });
}

template <class T>
void attend_all(const Launch& launch, const Queue& queue) {
  const Heads heads = launch.op.forward<ops::Attention>().heads;
  const Workspace space(launch);
  const bool is_backward = launch.op.is<ops::AttentionBackward>();
  const Operand sums{.data = space.part(4),
                     .type = DType::f32,
                     .rows = space.length,
                     .columns = 2 * heads.key_columns()};
  const Range queries = launch.op.forward<ops::Attention>().queries();
  for (const Operand& output : launch.outputs) {
    if (queries.size() < space.length) fill_with_zeros(output, queue);
  }
  for (int64_t sequence = 0; sequence < launch.inputs[0].rows / space.length; ++sequence) {
    if (is_backward) fill_with_zeros(sums, queue);
    for (int member = 0; member < heads.group(); ++member) {
      for (int64_t first = queries.begin; first < queries.end; first += kMatmulQueries) {
        const Piece piece(launch, sequence, member,
                          {first, std::min(queries.end, first + kMatmulQueries)});
        (is_backward ? attend_backward<T> : attend<T>)(launch, queue, piece);
      }
    }
    if (!is_backward) continue;
    store_key_gradients(queue, sums, heads,
                        launch.outputs[0].as<T>() + sequence * space.length * heads.qkv_columns());
  }
}

}  // namespace

void unfused_attention(const Launch& launch, const Queue& queue) {
  const DType type = launch.inputs[0].type;
  if (!kFloatTypes.contains(type)) fail_on_type(launch, type);
  (type == DType::bf16 ? attend_all<Bf16> : attend_all<float>)(launch, queue);
}

}  // namespace grappe::cuda
