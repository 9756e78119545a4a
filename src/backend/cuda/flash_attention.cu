// Flash attention in bf16, for what cuDNN lacks or does slowly: packed documents, and a
// deterministic backward pass whose workspace is linear in the tokens.
//
// A block owns some rows of one query head, and steps through the rows that they see. The forward
// pass owns queries. The backward pass runs twice, owning queries and then keys, so that no two
// blocks add to one gradient.
#include "backend/attention_plan.h"
#include "backend/cuda/tiles.cuh"

// As in kernel_tools.cuh.
// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace grappe::cuda {
namespace {

// The keys that a query sees, or the queries that see a key, as rows of the whole operand.
struct alignas(8) Span {
  int begin = INT32_MAX;
  int end = 0;

  __device__ static Span left_to_cudnn() { return {INT32_MAX, -1}; }
  __device__ bool is_left_to_cudnn() const { return end < 0; }
  __device__ bool contains(int row) const { return begin <= row && row < end; }
};

// What the gradient of a query's scores needs.
struct alignas(8) QueryStats {
  float log2_sum;
  float mean_gradient;  // dy . y
};

struct Flash {
  Heads heads;
  int rows;
  int length;
  float scale;
  Bf16* qkv;
  Bf16* y;
  float* log_sum_exps;
  Bf16* dy;
  Bf16* dqkv;
  Span* keys_of_queries;  // these three have padded_rows() rows
  Span* queries_of_keys;
  QueryStats* stats;     // [query heads, rows]
  Bf16* head_gradients;  // under GQA: [rows, keys and values, query heads, size]

  constexpr int padded_rows() const { return static_cast<int>(round_up(rows, kFlashRows)); }

  __device__ GlobalTile head_in(Bf16* matrix, int64_t columns, int head) const {
    return {matrix + int64_t{head} * heads.size, static_cast<int>(columns), rows, heads.size};
  }
  __device__ GlobalTile queries_in(Bf16* matrix, int head) const {
    return head_in(matrix, heads.qkv_columns(), head);
  }
  __device__ GlobalTile keys_in(Bf16* matrix, int head) const {
    return queries_in(matrix, heads.query + head / heads.group());
  }
  __device__ GlobalTile values_in(Bf16* matrix, int head) const {
    return queries_in(matrix, heads.query + heads.key_value + head / heads.group());
  }
  __device__ GlobalTile outputs_in(Bf16* matrix, int head) const {
    return head_in(matrix, heads.query_columns(), head);
  }
  __device__ GlobalTile key_gradients(int head) const {
    return heads.group() == 1 ? keys_in(dqkv, head)
                              : head_in(head_gradients, 2 * heads.query_columns(), head);
  }
  __device__ GlobalTile value_gradients(int head) const {
    return heads.group() == 1 ? values_in(dqkv, head) : key_gradients(heads.query + head);
  }
  __device__ float& log_sum_exp(int row, int head) const {
    return log_sum_exps[(int64_t{row / length} * heads.query + head) * length + row % length];
  }
  __device__ QueryStats* stats_of(int head) const { return stats + int64_t{head} * padded_rows(); }
};

// A warp owns kWarpRows rows, and takes kStep other rows at a time. Smaller heads are padded to
// kSize. The backward pass of keys may need several blocks, each for kColumns of the gradients.
template <int size, int step, int columns = size>
struct Tiling {
  static constexpr int kSize = size;
  static constexpr int kWarpRows = kFragment;
  static constexpr int kStep = step;
  static constexpr int kColumns = columns;
  static constexpr int kBlockRows = kTileWarps * kWarpRows;
  static constexpr int kSlots = kWarpRows / 8;
  static_assert(kFlashRows % kBlockRows == 0 && kFlashRows % kStep == 0);

  static constexpr int64_t blocks(const Flash& a) {
    return int64_t{a.padded_rows() / kBlockRows} * a.heads.query * (kSize / kColumns);
  }
};

// The rows that a block owns, with their spans. Blocks with long spans tend to start first.
template <class T>
struct OwnRows {
  __device__ OwnRows(const Flash& a, bool are_keys) {
    constexpr int kParts = T::kSize / T::kColumns;
    const auto block = static_cast<int>(blockIdx.x);
    const int tile = block / kParts / a.heads.query;
    head = block / kParts % a.heads.query;
    first_column = block % kParts * T::kColumns;
    block_first = are_keys ? tile * T::kBlockRows : a.padded_rows() - (tile + 1) * T::kBlockRows;
    in_block = warp_index() * T::kWarpRows;
  }

  // A step of its own, so that the block's fetches can start first.
  __device__ void read_spans(const Span* of_all_rows) {
    const Span* all = of_all_rows + block_first;
    for (int i = lane_index(); i < T::kBlockRows; i += kLanes) widen(of_block, all[i]);
    common = {0, INT32_MAX};
#pragma unroll
    for (int slot = 0; slot < T::kSlots; ++slot) {
      spans[slot] = all[in_block + row_of_slot(slot)];
      widen(of_warp, spans[slot]);
      common = {Max()(common.begin, spans[slot].begin), Min()(common.end, spans[slot].end)};
    }
    for (Span* hull : {&of_block, &of_warp})
      *hull = {across_warp(hull->begin, Min()), across_warp(hull->end, Max())};
    common = {across_warp(common.begin, Max()), across_warp(common.end, Min())};
  }

  __device__ int first() const { return block_first + in_block; }

  // Calls fetch(buffer, first row) a step ahead of use(buffer, first row, whether to mask).
  template <class Fetch, class Use>
  __device__ void step_through(const Fetch& fetch, const Use& use) const {
    if (of_block.begin >= of_block.end) return ptx::await_copies();
    int buffer = 0;
    int row = of_block.begin / T::kStep * T::kStep;
    fetch(buffer, row);
    for (; row < of_block.end; row += T::kStep, buffer ^= 1) {
      await_tiles();  // it also frees the other buffer
      const int end = row + T::kStep;
      if (end < of_block.end) fetch(buffer ^ 1, end);
      if (row < of_warp.end && end > of_warp.begin)
        use(buffer, row, row < common.begin || end > common.end);
    }
  }

  // `row` is that of the scores' first column.
  __device__ void mask(Sums<T::kWarpRows, T::kStep>& scores, int row) const {
    scores.each([&](Place at, float& score) {
      if (!spans[at.slot].contains(row + at.column)) score = -INFINITY;
    });
  }

  __device__ void store(Sums<T::kWarpRows, T::kColumns>& sums, const GlobalTile& to) const {
    const GlobalTile part = to.from_row(first()).from_column(first_column);
    sums.each_pair([&](Place at, const float* pair) {
      if (!spans[at.slot].is_left_to_cudnn()) part.set_pair(at, ptx::bf16_pair(pair[0], pair[1]));
    });
  }

  __device__ static void widen(Span& hull, Span span) {
    hull = {Min()(hull.begin, span.begin), Max()(hull.end, span.end)};
  }

  int head;
  int first_column;
  int block_first;
  int in_block;           // the warp's first row
  Span spans[T::kSlots];  // of this lane's rows
  Span of_block;
  Span of_warp;
  Span common;  // to all rows of the warp
};

template <class T>
struct ForwardMemory {
  SharedTile<T::kBlockRows, T::kSize> queries;
  SharedTile<T::kStep, T::kSize> keys[2];
  SharedTile<T::kStep, T::kSize> values[2];
};

template <class T>
__global__ void __launch_bounds__(kTileThreads) flash_forward_kernel(Flash a) {
  auto& memory = shared_memory_as<ForwardMemory<T>>();
  OwnRows<T> own(a, /*are_keys=*/false);
  memory.queries.fetch(a.queries_in(a.qkv, own.head).from_row(own.block_first));
  own.read_spans(a.keys_of_queries);
  const float scale = a.scale * kLog2E;

  Sums<T::kWarpRows, T::kSize> y;
  Floats<T::kSlots> highest;
  Floats<T::kSlots> totals{};                         // of this lane's columns
  for (float& score : highest.items) score = -1e30F;  // finite, so that differences are not NaN
  own.step_through(
      [&](int buffer, int row) {
        memory.keys[buffer].fetch(a.keys_in(a.qkv, own.head).from_row(row));
        memory.values[buffer].fetch(a.values_in(a.qkv, own.head).from_row(row));
      },
      [&](int buffer, int row, bool masks) {
        Sums<T::kWarpRows, T::kStep> scores;
        scores.add_dots(memory.queries.from_row(own.in_block), memory.keys[buffer]);
        if (masks) own.mask(scores, row);
        const Floats<T::kSlots> before = highest;
        scores.each([&](Place at, float x) { highest[at.slot] = fmaxf(highest[at.slot], x); });
        Floats<T::kSlots> kept;
#pragma unroll
        for (int slot = 0; slot < T::kSlots; ++slot) {
          highest[slot] = across_warp(highest[slot], Max(), kQuad);
          kept[slot] = ptx::exp2((before[slot] - highest[slot]) * scale);
          totals[slot] *= kept[slot];
        }
        scores.each([&](Place at, float& score) {
          score = ptx::exp2(fmaf(score, scale, -highest[at.slot] * scale));
          totals[at.slot] += score;
        });
        y.each([&](Place at, float& sum) { sum *= kept[at.slot]; });
        y.add_product(scores, memory.values[buffer]);
      });

  Floats<T::kSlots> inverses;
#pragma unroll
  for (int slot = 0; slot < T::kSlots; ++slot) {
    const float total = across_warp(totals[slot], Sum(), kQuad);
    const Span span = own.spans[slot];
    const bool sees_keys = span.begin < span.end;
    const int row = own.first() + row_of_slot(slot);
    inverses[slot] = sees_keys ? 1 / total : 0;
    if (leads_quad() && row < a.rows && !span.is_left_to_cudnn())
      a.log_sum_exp(row, own.head) = sees_keys ? fmaf(highest[slot], a.scale, logf(total)) : 0;
  }
  y.each([&](Place at, float& sum) { sum *= inverses[at.slot]; });
  own.store(y, a.outputs_in(a.y, own.head));
}

// Scores are dots of queries and keys. The weights' gradients are dots of dy and values.
template <class T>
struct BackwardMemory {
  SharedTile<T::kBlockRows, T::kSize> own_for_scores;
  SharedTile<T::kBlockRows, T::kSize> own_for_weights;
  SharedTile<T::kStep, T::kSize> for_scores[2];
  SharedTile<T::kStep, T::kSize> for_weights[2];
  alignas(16) QueryStats stats[2][T::kStep];

  using Square = Sums<T::kWarpRows, T::kStep>;

  // Fills the softmax's weights and the scores' gradients, which still lack the softmax scale.
  template <class StatsAt>
  __device__ void differentiate(const OwnRows<T>& own, int buffer, int row, bool masks, float scale,
                                const StatsAt& stats_at, Square& weights, Square& dscores) {
    weights.add_dots(own_for_scores.from_row(own.in_block), for_scores[buffer]);
    dscores.add_dots(own_for_weights.from_row(own.in_block), for_weights[buffer]);
    if (masks) own.mask(weights, row);
    weights.each_with(dscores, [&](Place at, float& weight, float& dscore) {
      const QueryStats query = stats_at(at);
      weight = ptx::exp2(fmaf(weight, scale * kLog2E, -query.log2_sum));
      dscore = weight * (dscore - query.mean_gradient);
    });
  }
};

// By the four lanes that share the row.
__device__ QueryStats find_stats(const Flash& a, int row, int head, Span span) {
  const bool sees_keys = span.begin < span.end;
  const GlobalTile y = a.outputs_in(a.y, head).from_row(row);
  const GlobalTile dy = a.outputs_in(a.dy, head).from_row(row);
  float dot = 0;
  for (int column = lane_index() % kQuad * 8; sees_keys && column < y.columns;
       column += kQuad * 8) {
    const Floats<8> left = load<8>(y.address(0, column));
    const Floats<8> right = load<8>(dy.address(0, column));
    for (int i = 0; i < 8; ++i) dot = fmaf(left[i], right[i], dot);
  }
  return {sees_keys ? a.log_sum_exp(row, head) * kLog2E : 0, across_warp(dot, Sum(), kQuad)};
}

// It also leaves the stats for the kernel below.
template <class T>
__global__ void __launch_bounds__(kTileThreads) flash_query_gradient_kernel(Flash a) {
  auto& memory = shared_memory_as<BackwardMemory<T>>();
  OwnRows<T> own(a, /*are_keys=*/false);
  memory.own_for_scores.fetch(a.queries_in(a.qkv, own.head).from_row(own.block_first));
  memory.own_for_weights.fetch(a.outputs_in(a.dy, own.head).from_row(own.block_first));
  own.read_spans(a.keys_of_queries);
  QueryStats stats[T::kSlots];
#pragma unroll
  for (int slot = 0; slot < T::kSlots; ++slot) {
    const int row = own.first() + row_of_slot(slot);
    stats[slot] = find_stats(a, row, own.head, own.spans[slot]);
    if (leads_quad()) a.stats_of(own.head)[row] = stats[slot];
  }

  Sums<T::kWarpRows, T::kSize> dqueries;
  own.step_through(
      [&](int buffer, int row) {
        memory.for_scores[buffer].fetch(a.keys_in(a.qkv, own.head).from_row(row));
        memory.for_weights[buffer].fetch(a.values_in(a.qkv, own.head).from_row(row));
      },
      [&](int buffer, int row, bool masks) {
        typename BackwardMemory<T>::Square weights;
        typename BackwardMemory<T>::Square dscores;
        const auto stats_at = [&](Place at) { return stats[at.slot]; };
        memory.differentiate(own, buffer, row, masks, a.scale, stats_at, weights, dscores);
        dqueries.add_product(dscores, memory.for_scores[buffer]);
      });
  dqueries.each([&](Place /*at*/, float& sum) { sum *= a.scale; });
  own.store(dqueries, a.queries_in(a.dqkv, own.head));
}

template <class T>
__global__ void __launch_bounds__(kTileThreads) flash_key_gradient_kernel(Flash a) {
  auto& memory = shared_memory_as<BackwardMemory<T>>();
  OwnRows<T> own(a, /*are_keys=*/true);
  memory.own_for_scores.fetch(a.keys_in(a.qkv, own.head).from_row(own.block_first));
  memory.own_for_weights.fetch(a.values_in(a.qkv, own.head).from_row(own.block_first));
  own.read_spans(a.queries_of_keys);

  Sums<T::kWarpRows, T::kColumns> dkeys;
  Sums<T::kWarpRows, T::kColumns> dvalues;
  own.step_through(
      [&](int buffer, int row) {
        memory.for_scores[buffer].fetch(a.queries_in(a.qkv, own.head).from_row(row));
        memory.for_weights[buffer].fetch(a.outputs_in(a.dy, own.head).from_row(row));
        if (const int first = 2 * thread_in_block(); first < T::kStep)
          ptx::copy_async(memory.stats[buffer] + first, a.stats_of(own.head) + row + first, true);
      },
      [&](int buffer, int row, bool masks) {
        typename BackwardMemory<T>::Square weights;
        typename BackwardMemory<T>::Square dscores;
        const auto stats_at = [&](Place at) { return memory.stats[buffer][at.column]; };
        memory.differentiate(own, buffer, row, masks, a.scale, stats_at, weights, dscores);
        dvalues.add_product(weights, memory.for_weights[buffer], own.first_column);
        dkeys.add_product(dscores, memory.for_scores[buffer], own.first_column);
      });
  dkeys.each([&](Place /*at*/, float& sum) { sum *= a.scale; });
  own.store(dkeys, a.key_gradients(own.head));
  own.store(dvalues, a.value_gradients(own.head));
}

__device__ Span as_span(Range rows) {
  return rows.empty() ? Span{} : Span{static_cast<int>(rows.begin), static_cast<int>(rows.end)};
}

void find_spans(const Flash& a, const Launch& launch, int64_t shortest_for_cudnn,
                const Queue& queue) {
  const auto& op = launch.op.forward<ops::Attention>();
  const int32_t* positions = launch.positions();
  const Range queries_of_sequence = op.queries();
  const int64_t window = op.window > 0 ? op.window : a.length;
  for_each(queue, a.padded_rows(), [=] __device__(int64_t row) {
    const Range document = row < a.rows ? document_of(row, a.length, positions) : Range{};
    if (document.size() >= shortest_for_cudnn) {
      a.keys_of_queries[row] = a.queries_of_keys[row] = Span::left_to_cudnn();
      return;
    }
    const Range queries = queries_of_sequence.shifted(row - row % a.length).intersect(document);
    a.keys_of_queries[row] =
        queries.contains(row) ? as_span(document.intersect({row + 1 - window, row + 1})) : Span{};
    a.queries_of_keys[row] = as_span(queries.intersect({row, row + window}));
  });
}

template <class Forward, class ForQueries, class ForKeys>
void start_kernels(const Flash& a, const Queue& queue) {
  if (a.dy == nullptr) {
    return start(queue, flash_forward_kernel<Forward>,
                 tile_grid<ForwardMemory<Forward>>(Forward::blocks(a)), a);
  }
  start(queue, flash_query_gradient_kernel<ForQueries>,
        tile_grid<BackwardMemory<ForQueries>>(ForQueries::blocks(a)), a);
  start(queue, flash_key_gradient_kernel<ForKeys>,
        tile_grid<BackwardMemory<ForKeys>>(ForKeys::blocks(a)), a);
}

// Under GQA, the gradients of a key and a value are sums over the query heads that share them.
void sum_groups(const Flash& a, const Queue& queue) {
  const Heads heads = a.heads;
  const int packs = 2 * static_cast<int>(heads.key_columns()) / 8;
  for_each(queue, int64_t{a.rows} * packs, [=] __device__(int64_t item) {
    const int64_t row = item / packs;
    const int column = static_cast<int>(item - row * packs) * 8;
    if (a.queries_of_keys[row].is_left_to_cudnn()) return;
    store(sum_of_group(a.head_gradients + row * 2 * heads.query_columns(), column, heads.size,
                       heads.group()),
          a.dqkv + row * heads.qkv_columns() + heads.query_columns() + column);
  });
}

Flash operands_of(const Launch& launch) {
  const auto& op = launch.op.forward<ops::Attention>();
  const bool is_backward = launch.op.is<ops::AttentionBackward>();
  const std::vector<Operand>& in = launch.inputs;
  const int64_t rows = round_up(in[0].rows, kFlashRows);
  auto* spans = reinterpret_cast<Span*>(launch.workspace);
  auto* stats = reinterpret_cast<QueryStats*>(spans + 2 * rows);
  return {.heads = op.heads,
          .rows = static_cast<int>(in[0].rows),
          .length = op.seq_len,
          .scale = op.softmax_scale,
          .qkv = in[is_backward ? 1 : 0].as<Bf16>(),
          .y = (is_backward ? in[2] : launch.outputs[0]).as<Bf16>(),
          .log_sum_exps = (is_backward ? in[3] : launch.outputs[1]).as<float>(),
          .dy = is_backward ? in[0].as<Bf16>() : nullptr,
          .dqkv = is_backward ? launch.outputs[0].as<Bf16>() : nullptr,
          .keys_of_queries = spans,
          .queries_of_keys = spans + rows,
          .stats = stats,
          .head_gradients =
              is_backward ? reinterpret_cast<Bf16*>(stats + rows * op.heads.query) : nullptr};
}

}  // namespace

void flash_attention(const Launch& launch, int64_t shortest_for_cudnn, const Queue& queue) {
  const Flash a = operands_of(launch);
  find_spans(a, launch, shortest_for_cudnn, queue);
  if (a.heads.size <= 64) {
    start_kernels<Tiling<64, 64>, Tiling<64, 32>, Tiling<64, 32>>(a, queue);
  } else if (a.heads.size <= 128) {
    start_kernels<Tiling<128, 32>, Tiling<128, 32>, Tiling<128, 32>>(a, queue);
  } else {
    start_kernels<Tiling<256, 32>, Tiling<256, 16>, Tiling<256, 16, 128>>(a, queue);
  }
  if (a.dy != nullptr && a.heads.group() > 1) sum_groups(a, queue);
}

}  // namespace grappe::cuda

// NOLINTEND(modernize-avoid-c-arrays)
