// Attention with a KV cache on the CPU, for decoding. It appends the new keys and values first.
#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/cached_attention.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "ir/step_values.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// One query against `count` cached positions. Its keys begin at offset_of(0), offset_of(1) and so
// on, and so do its values. Without a sink, that is minus infinity.
template <class T, class Offset>
void attend(const T* query, const T* keys, const T* values, const Offset& offset_of, int64_t count,
            int64_t size, float scale, float sink, float* scores, T* out) {
  float max_score = sink;
  for (int64_t j = 0; j < count; ++j) {
    Floats dot = splat(0);
    for_lanes(0, size, [&](int64_t i, auto n) HWY_ATTR {
      dot = hn::MulAdd(load(query + i, n), load(keys + offset_of(j) + i, n), dot);
    });
    scores[j] = sum_of(dot) * scale;
    max_score = std::max(max_score, scores[j]);
  }
  for_lanes(0, count, [&](int64_t j, auto n) HWY_ATTR {
    store(exponential(load(scores + j, n) - splat(max_score)), scores + j, n);
  });
  const auto total = static_cast<float>(
      std::accumulate(scores, scores + count, std::exp(double{sink - max_score})));
  for_lanes(0, size, [&](int64_t i, auto n) HWY_ATTR {
    Floats sum = splat(0);
    for (int64_t j = 0; j < count; ++j) {
      sum = hn::MulAdd(splat(scores[j]), load(values + offset_of(j) + i, n), sum);
    }
    store(sum / splat(total), out + i, n);
  });
}

template <class T>
void cached_attention(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.as<ops::CachedAttention>();
  const Heads heads = op.heads;
  const Operand& qkv = launch.inputs[0];
  const Operand& cache = launch.outputs[1];
  const int64_t first = launch.inputs[1].as<const StepScalars>()->position;
  for (int64_t row = 0; row < qkv.rows; ++row) {
    std::copy_n(qkv.as<const T>() + row * qkv.columns + heads.query_columns(), cache.columns,
                cache.as<T>() + op.row_of(first + row) * cache.columns);
  }
  team.for_each(qkv.rows * heads.query, [&](int64_t item, int thread) HWY_ATTR {
    const int64_t row = item / heads.query;
    const int64_t head = item % heads.query;
    const int64_t end = first + row + 1;
    const int64_t count = op.window > 0 ? std::min<int64_t>(end, op.window) : end;
    const T* keys = cache.as<const T>() + head / heads.group() * heads.size;
    const auto offset_of = [&, oldest = op.row_of(end - count)](int64_t j) {
      return (oldest + j - (oldest + j < cache.rows ? 0 : cache.rows)) * cache.columns;
    };
    const float sink =
        launch.inputs.size() > 2 ? to_float(launch.inputs[2].as<const T>()[head]) : -INFINITY;
    attend(qkv.as<const T>() + row * qkv.columns + head * heads.size, keys,
           keys + heads.key_columns(), offset_of, count, heads.size, op.softmax_scale, sink,
           reinterpret_cast<float*>(launch.workspace) + thread * cache.rows,
           launch.outputs[0].as<T>() + item * heads.size);
  });
}

GRAPPE_TYPED_KERNEL(cached_attention, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(cached_attention)

int64_t cached_attention_workspace(const Launch& launch, int threads) {
  return threads * launch.outputs[1].rows * size_of(DType::f32);
}

}  // namespace grappe::cpu
#endif
