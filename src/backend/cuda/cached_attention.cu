// Attention with a paged KV cache on the GPU, for decoding. It stores the new keys and values
// first.
#include "backend/cuda/kernel_tools.cuh"
#include "base/token.h"

namespace grappe::cuda {
namespace {

using ops::kPageTokens;

// Finds a row's tokens in the cache.
struct PagedRows {
  ops::CachedAttention op;
  const int32_t* positions;
  const int32_t* slots;
  const int32_t* page_table;
  int64_t slot_pages;

  // A key's dimensions lie kPageTokens apart, and a value's next to each other.
  __device__ int64_t key_at(int64_t row, int64_t head, int64_t token) const {
    return page_at(row, head, token) + token % kPageTokens;
  }
  __device__ int64_t value_at(int64_t row, int64_t head, int64_t token) const {
    return page_at(row, head, token) + op.key_columns() + token % kPageTokens * op.heads.size;
  }
  __device__ int64_t page_at(int64_t row, int64_t head, int64_t token) const {
    return op.keys_at(page_table[slots[row] * slot_pages + token / kPageTokens], head);
  }
};

// The weighted sum of the values. Groups of threads divide the tokens, and their members the packs.
template <class T, int N>
__device__ void sum_values(const T* cache, const PagedRows& paged, int64_t row, int64_t key_head,
                           Range visible, const float* weights, float factor, T* y) {
  const int packs = paged.op.heads.size / N;
  const int members = Min()(packs, kThreads);
  const int groups = kThreads / members;
  const int group = thread_in_block() / members;
  auto* parts = reinterpret_cast<Floats<N>*>(ptx::dynamic_shared_memory());
  for (int done = 0; done < packs; done += members) {
    const int pack = done + thread_in_block() % members;
    const int64_t end = group < groups && pack < packs ? visible.end : 0;
    Floats<N> sum{};
#pragma unroll 4
    for (int64_t j = visible.begin + group; j < end; j += groups) {
      const Floats<N> value = load<N>(cache + paged.value_at(row, key_head, j) + int64_t{pack} * N);
      for (int i = 0; i < N; ++i) sum[i] = fmaf(weights[j], value[i], sum[i]);
    }
    parts[thread_in_block()] = sum;
    __syncthreads();
    if (group == 0 && pack < packs) {
      for (int other = 1; other < groups; ++other)
        sum = sum + parts[other * members + thread_in_block()];
      for (int i = 0; i < N; ++i) sum[i] *= factor;
      store(sum, y + int64_t{pack} * N);
    }
    __syncthreads();  // the next round writes the parts again
  }
}

// A block takes one head of one row.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, 2)
    attend_kernel(const T* qkv, const T* cache, PagedRows paged, const T* sinks, float* all_scores,
                  T* y) {
  const Heads heads = paged.op.heads;
  const int64_t item = blockIdx.x;
  const int64_t row = item / heads.query;
  const int64_t head = item % heads.query;
  const Range visible =
      paged.slots[row] == kNoSlot ? Range{} : paged.op.visible_from(paged.positions[row]);
  const float sink = sinks != nullptr ? static_cast<float>(sinks[head]) : -INFINITY;
  const T* query = qkv + row * heads.qkv_columns() + head * heads.size;
  float* scores = all_scores + item * paged.slot_pages * kPageTokens;

  float max_score = sink;
  for (int64_t j = visible.begin + threadIdx.x; j < visible.end; j += kThreads) {
    const T* key = cache + paged.key_at(row, head / heads.group(), j);
    float dot = 0;
#pragma unroll 16
    for (int i = 0; i < heads.size; ++i)
      dot = fmaf(static_cast<float>(query[i]), static_cast<float>(key[i * kPageTokens]), dot);
    scores[j] = dot * paged.op.softmax_scale;
    max_score = fmaxf(max_score, scores[j]);
  }
  max_score = across_block(max_score, Max());
  float total = 0;
  for (int64_t j = visible.begin + threadIdx.x; j < visible.end; j += kThreads)
    total += scores[j] = expf(scores[j] - max_score);
  total = across_block(total, Sum());  // its barrier also makes all scores visible
  total += expf(sink - max_score);
  sum_values<T, N>(cache, paged, row, head / heads.group(), visible, scores,
                   visible.empty() ? 0 : 1 / total, y + item * heads.size);
}

template <class T>
void store_in_cache(const Launch& launch, const PagedRows& paged, const Queue& queue) {
  const Heads heads = paged.op.heads;
  const T* qkv = launch.inputs[0].as<T>();
  T* cache = launch.outputs[1].as<T>();
  const int64_t rows = launch.inputs[0].rows;
  for_each(queue, rows * heads.key_columns(), [=] __device__(int64_t index) {
    const int64_t row = index / heads.key_columns();
    const int64_t column = index % heads.key_columns();
    if (paged.slots[row] == kNoSlot) return;
    const T* key = qkv + row * heads.qkv_columns() + heads.query_columns() + column;
    const int64_t head = column / heads.size;
    const int64_t i = column % heads.size;
    cache[paged.key_at(row, head, paged.positions[row]) + i * kPageTokens] = *key;
    cache[paged.value_at(row, head, paged.positions[row]) + i] = key[heads.key_columns()];
  });
}

template <class T, int N>
void store_and_attend(const Launch& launch, const Queue& queue) {
  const PagedRows paged{launch.op.as<ops::CachedAttention>(), launch.inputs[1].as<int32_t>(),
                        launch.inputs[2].as<int32_t>(), launch.inputs[3].as<int32_t>(),
                        launch.inputs[3].columns};
  store_in_cache<T>(launch, paged, queue);
  const int64_t blocks = launch.inputs[0].rows * paged.op.heads.query;
  start(queue, attend_kernel<T, N>, Grid{blocks, kThreads, kThreads * sizeof(Floats<N>)},
        launch.inputs[0].as<T>(), launch.outputs[1].as<T>(), paged,
        launch.inputs.size() > 4 ? launch.inputs[4].as<T>() : nullptr,
        reinterpret_cast<float*>(launch.workspace), launch.outputs[0].as<T>());
}

}  // namespace

int64_t cached_attention_workspace(const Launch& launch) {
  return launch.inputs[0].rows * launch.op.as<ops::CachedAttention>().heads.query *
         launch.inputs[3].columns * kPageTokens * size_of(DType::f32);
}

void cached_attention(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(store_and_attend, inputs[0], launch.op.as<ops::CachedAttention>().heads.size)
}

}  // namespace grappe::cuda
