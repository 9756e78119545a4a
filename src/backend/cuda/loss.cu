// The losses and their gradients on the GPU, over the whole vocabulary or over one rank's part. A
// block takes one row of logits.
#include <cfloat>

#include "backend/cuda/kernel_tools.cuh"
#include "backend/preference_pairs.h"

namespace grappe::cuda {
namespace {

constexpr int kPacksInFlight = 4;  // that a thread loads before it uses any

// e^(x - highest). The hardware's approximation is far finer than logits in bf16.
template <class T>
__device__ float weight_of(float x, float highest, float scale = 1) {
  if constexpr (std::is_same_v<T, Bf16>) return ptx::exp2((x - highest) * (scale * kLog2E));
  return expf((x - highest) * scale);
}

// Calls use(column, pack) for this thread's packs of a row, which load(column) gives.
template <int N, class Load, class Use>
__device__ void for_packs_of_row(int width, const Load& load_at, const Use& use) {
  const int stride = threads_in_block() * N;
  for (int first = thread_in_block() * N; first < width; first += kPacksInFlight * stride) {
    Pack<decltype(load_at(0)), kPacksInFlight> packs;
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i)
      packs[i] = load_at(first + i * stride < width ? first + i * stride : first);
#pragma unroll
    for (int i = 0; i < kPacksInFlight; ++i) {
      if (first + i * stride < width) use(first + i * stride, packs[i]);
    }
  }
}

// The start of a row, in shared memory. Each thread reads only the packs that it wrote.
template <class T>
struct KeptLogits {
  int width = 0;

  __device__ T* data() const { return reinterpret_cast<T*>(ptx::dynamic_shared_memory()); }
};

// One pass: each thread keeps a running maximum, and rescales its sum when that rises. `scale`
// multiplies the logits.
template <class T, int N>
__device__ RowStats row_stats(const T* logits, int width, int target, float scale,
                              KeptLogits<T> kept = {}) {
  const float target_logit = target >= 0 && target < width ? static_cast<float>(logits[target]) : 0;
  float thread_max = -FLT_MAX;
  float sum = 0;
  for_packs_of_row<N>(
      width, [&](int i) { return load_stored<N>(logits + i); },
      [&](int i, const Pack<T, N>& pack) {
        if (i < kept.width) store_as_it_is(pack, kept.data() + i);
        const Floats<N> v = widened(pack);
        const float old_max = thread_max;
        for (int j = 0; j < N; ++j) thread_max = fmaxf(thread_max, v[j]);
        sum *= weight_of<T>(old_max, thread_max, scale);
        for (int j = 0; j < N; ++j) sum += weight_of<T>(v[j], thread_max, scale);
      });
  const float row_max = across_block(thread_max, Max());
  return {scale * row_max, across_block(sum * weight_of<T>(thread_max, row_max, scale), Sum()),
          scale * target_logit};
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    stats_kernel(const T* logits, const int32_t* targets, int width, ops::SoftmaxStats op,
                 RowStats* out) {
  const RowStats stats = row_stats<T, N>(logits + int64_t{blockIdx.x} * width, width,
                                         targets[blockIdx.x] - op.first_id, 1 / op.temperature);
  if (threadIdx.x == 0) out[blockIdx.x] = stats;
}

struct LossOperands {
  const int32_t* targets;
  const StepScalars* scalars;
  const float* token_weights;  // takes the place of the scalars
  const RowStats* parts;       // [part_count, rows]; null where the row is whole
  int part_count;
  int64_t rows;
  int width;
  StepTotals* totals;
};

// The gradient may overwrite the logits, since row_stats reads the target's logit before its
// barriers.
template <class T, int N>
__global__ void __launch_bounds__(kMostThreads, 1)
    loss_kernel(const T* logits, LossOperands in, ops::CrossEntropy op, KeptLogits<T> kept,
                T* dlogits) {
  const int64_t begin = int64_t{blockIdx.x} * in.width;
  const int32_t id = in.targets[blockIdx.x];
  const int target = id - op.first_id;
  const bool has_target = id != kNoTarget;
  RowStats stats{.max = 0, .sum = 1, .target_logit = 0};
  if (has_target) {
    stats = in.parts != nullptr ? merge_row_stats(in.parts + blockIdx.x, in.part_count, in.rows)
                                : row_stats<T, N>(logits + begin, in.width, target, 1, kept);
  }
  if (has_target && threadIdx.x == 0) {
    const float loss = logf(stats.sum) + (stats.max - stats.target_logit);
    if (!(loss < kMaxTokenLoss)) {
      add_atomically(in.totals->invalid, 1);
    } else if (op.counts_loss) {
      add_atomically(in.totals->loss, llrintf(loss * kLossUnitsPerOne));
    }
  }
  if (dlogits == nullptr) return;
  if (!has_target) {
    for (int i = thread_in_block() * N; i < in.width; i += threads_in_block() * N)
      store(Floats<N>{}, dlogits + begin + i);
    return;
  }
  const float scale = op.weighs_tokens ? in.token_weights[blockIdx.x] : in.scalars->loss_scale;
  const float scale_over_sum = scale / stats.sum;
  const auto write_gradient = [&](int i, const Pack<T, N>& pack) {
    Floats<N> v = widened(pack);
    for (int j = 0; j < N; ++j)
      v[j] = fmaf(weight_of<T>(v[j], stats.max), scale_over_sum, i + j == target ? -scale : 0);
    store(v, dlogits + begin + i);
  };
  // What was not kept comes first, while the cache still has it.
  for_packs_of_row<N>(
      in.width - kept.width, [&](int i) { return load_stored<N>(logits + begin + kept.width + i); },
      [&](int i, const Pack<T, N>& pack) { write_gradient(kept.width + i, pack); });
  for (int i = thread_in_block() * N; i < kept.width; i += threads_in_block() * N)
    write_gradient(i, load_stored<N>(kept.data() + i));
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    distillation_kernel(const T* student, const T* teacher, LossOperands in,
                        ops::DistillationLoss op, T* dlogits) {
  const int64_t begin = int64_t{blockIdx.x} * in.width;
  const int32_t id = in.targets[blockIdx.x];
  if (id == kNoTarget) {
    for (int i = static_cast<int>(threadIdx.x) * N; i < in.width; i += kThreads * N)
      store(Floats<N>{}, dlogits + begin + i);
    return;
  }
  const auto stats_of = [&](int softmax) {
    return merge_row_stats(in.parts + softmax * in.rows + blockIdx.x, in.part_count,
                           ops::DistillationLoss::kSoftmaxes * in.rows);
  };
  const auto log_sum_of = [](const RowStats& stats) { return stats.max + logf(stats.sum); };
  const RowStats plain = stats_of(0);
  const float plain_log_sum = log_sum_of(plain);
  const float student_log_sum = log_sum_of(stats_of(1));
  const float teacher_log_sum = log_sum_of(stats_of(2));
  const float hard_scale = in.scalars->loss_scale * (1 - op.weight);
  const float soft_scale = in.scalars->loss_scale * op.weight * op.temperature;
  const float inverse = 1 / op.temperature;

  float divergence = 0;
  for (int i = static_cast<int>(threadIdx.x) * N; i < in.width; i += kThreads * N) {
    Floats<N> v = load<N>(student + begin + i);
    const Floats<N> theirs = load<N>(teacher + begin + i);
    for (int j = 0; j < N; ++j) {
      const float log_q = fmaf(v[j], inverse, -student_log_sum);
      const float log_p = fmaf(theirs[j], inverse, -teacher_log_sum);
      const float p = expf(log_p);
      divergence = fmaf(p, log_p - log_q, divergence);
      const float hard = expf(v[j] - plain_log_sum) - (i + j == id - op.first_id ? 1.0F : 0.0F);
      v[j] = fmaf(hard, hard_scale, (expf(log_q) - p) * soft_scale);
    }
    store(v, dlogits + begin + i);
  }
  divergence = across_block(divergence, Sum());
  if (threadIdx.x != 0) return;
  const float cross_entropy = op.counts_cross_entropy ? plain_log_sum - plain.target_logit : 0;
  const float loss =
      (1 - op.weight) * cross_entropy + op.weight * op.temperature * op.temperature * divergence;
  if (fabsf(loss) < kMaxTokenLoss) {
    add_atomically(in.totals->loss, llrintf(loss * kLossUnitsPerOne));
  } else {
    add_atomically(in.totals->invalid, 1);
  }
}

template <class T, int N>
void distill(const Launch& launch, const Queue& queue) {
  const std::vector<Operand>& in = launch.inputs;
  const LossOperands operands{.targets = in[2].as<int32_t>(),
                              .scalars = in[4].as<StepScalars>(),
                              .token_weights = nullptr,
                              .parts = in[3].as<RowStats>(),
                              .part_count = static_cast<int>(in[3].rows),
                              .rows = in[0].rows,
                              .width = static_cast<int>(in[0].columns),
                              .totals = launch.outputs[0].as<StepTotals>()};
  start(queue, distillation_kernel<T, N>, in[0].rows, in[0].as<T>(), in[1].as<T>(), operands,
        launch.op.as<ops::DistillationLoss>(), launch.outputs[1].as<T>());
}

template <class T, int N>
void find_stats(const Launch& launch, const Queue& queue) {
  const Operand& logits = launch.inputs[0];
  start(queue, stats_kernel<T, N>, logits.rows, logits.as<T>(), launch.inputs[1].as<int32_t>(),
        static_cast<int>(logits.columns), launch.op.as<ops::SoftmaxStats>(),
        launch.outputs[0].as<RowStats>());
}

template <class T, int N>
void find_loss(const Launch& launch, const Queue& queue) {
  const std::vector<Operand>& in = launch.inputs;
  const Operand parts = in.size() > 3 ? in[3] : Operand();
  const LossOperands operands{.targets = in[1].as<int32_t>(),
                              .scalars = in[2].as<StepScalars>(),
                              .token_weights = in[2].as<float>(),
                              .parts = parts.as<RowStats>(),
                              .part_count = static_cast<int>(parts.rows),
                              .rows = in[0].rows,
                              .width = static_cast<int>(in[0].columns),
                              .totals = launch.outputs[0].as<StepTotals>()};
  T* dlogits = launch.outputs.size() > 1 ? launch.outputs[1].as<T>() : nullptr;
  // The gradient needs each logit a second time, and the rows in flight exceed the L2 cache.
  const bool reads_twice = dlogits != nullptr && operands.parts == nullptr;
  constexpr int kBytes = sizeof(T);
  const KeptLogits<T> kept{
      reads_twice ? std::min(operands.width, most_shared_bytes(queue.gpu) / kBytes) : 0};
  // Wide rows leave room for few blocks, which then need more threads. The loss's bits depend on
  // the threads, so only the width decides.
  int threads = kThreads;
  while (threads < kMostThreads && operands.width * kBytes > threads * 200) threads *= 2;
  start(queue, loss_kernel<T, N>, Grid{in[0].rows, threads, kept.width * kBytes}, in[0].as<T>(),
        operands, launch.op.as<ops::CrossEntropy>(), kept, dlogits);
}

}  // namespace

void softmax_stats(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(find_stats, inputs[0], launch.inputs[0].columns)
}

void cross_entropy(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(find_loss, inputs[0], launch.inputs[0].columns)
}

void distillation_loss(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(distill, inputs[0], launch.inputs[0].columns)
}

void preference_loss(const Launch& launch, const Queue& queue) {
  const PreferenceOperands operands(launch);
  auto* totals = launch.outputs[0].as<StepTotals>();
  for_each(queue, operands.tokens, [=] __device__(int64_t token) {
    const StepTotals pair = score_token(operands, token);
    add_atomically(totals->loss, pair.loss);
    add_atomically(totals->invalid, pair.invalid);
    add_atomically(totals->reward_margin, pair.reward_margin);
    add_atomically(totals->pairs_won, pair.pairs_won);
  });
}

}  // namespace grappe::cuda
