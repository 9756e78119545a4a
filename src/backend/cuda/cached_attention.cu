// Attention with a KV cache on the GPU, for decoding. It appends the new keys and values first.
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

// A block takes one head of one new token: threads divide the keys, then the dimensions.
template <class T>
__global__ void __launch_bounds__(kThreads)
    attend_kernel(const T* qkv, const T* cache, const StepScalars* scalars, ops::CachedAttention op,
                  const T* sinks, float* all_scores, T* y) {
  const Heads heads = op.heads;
  const int64_t item = blockIdx.x;
  const int64_t row = item / heads.query;
  const int64_t head = item % heads.query;
  const int64_t end = scalars->position + row + 1;
  const int64_t count = op.window > 0 && op.window < end ? op.window : end;
  const float sink = sinks != nullptr ? static_cast<float>(sinks[head]) : -INFINITY;
  const int64_t stride = 2 * heads.key_columns();
  const T* query = qkv + row * heads.qkv_columns() + head * heads.size;
  const T* keys = cache + head / heads.group() * heads.size;
  const auto offset_of = [&](int64_t j) { return op.row_of(end - count + j) * stride; };
  float* scores = all_scores + item * op.cache_positions;

  float max_score = sink;
  for (int64_t j = threadIdx.x; j < count; j += kThreads) {
    float dot = 0;
    for (int i = 0; i < heads.size; ++i)
      dot = fmaf(static_cast<float>(query[i]), static_cast<float>(keys[offset_of(j) + i]), dot);
    scores[j] = dot * op.softmax_scale;
    max_score = fmaxf(max_score, scores[j]);
  }
  max_score = across_block(max_score, Max());
  float total = 0;
  for (int64_t j = threadIdx.x; j < count; j += kThreads)
    total += scores[j] = expf(scores[j] - max_score);
  total = across_block(total, Sum());  // its barrier also makes all scores visible
  total += expf(sink - max_score);
  for (int64_t i = threadIdx.x; i < heads.size; i += kThreads) {
    float sum = 0;
    for (int64_t j = 0; j < count; ++j)
      sum = fmaf(scores[j], static_cast<float>(keys[offset_of(j) + heads.key_columns() + i]), sum);
    y[item * heads.size + i] = static_cast<T>(sum / total);
  }
}

template <class T>
void append_and_attend(const Launch& launch, const Queue& queue) {
  const auto op = launch.op.as<ops::CachedAttention>();
  const Heads heads = op.heads;
  const T* qkv = launch.inputs[0].as<T>();
  const auto* scalars = launch.inputs[1].as<StepScalars>();
  T* cache = launch.outputs[1].as<T>();
  const int64_t rows = launch.inputs[0].rows;
  const int64_t width = launch.outputs[1].columns;
  for_each(queue, rows * width, [=] __device__(int64_t i) {
    cache[op.row_of(scalars->position + i / width) * width + i % width] =
        qkv[i / width * heads.qkv_columns() + heads.query_columns() + i % width];
  });
  start(queue, attend_kernel<T>, rows * heads.query, qkv, cache, scalars, op,
        launch.inputs.size() > 2 ? launch.inputs[2].as<T>() : nullptr,
        reinterpret_cast<float*>(launch.workspace), launch.outputs[0].as<T>());
}

}  // namespace

int64_t cached_attention_workspace(const Launch& launch) {
  return launch.inputs[0].rows * launch.op.as<ops::CachedAttention>().heads.query *
         launch.outputs[1].rows * size_of(DType::f32);
}

void cached_attention(const Launch& launch, const Queue& queue) {
  const DType type = launch.inputs[0].type;
  if (!kFloatTypes.contains(type)) fail_on_type(launch, type);
  (type == DType::bf16 ? append_and_attend<Bf16> : append_and_attend<float>)(launch, queue);
}

}  // namespace grappe::cuda
