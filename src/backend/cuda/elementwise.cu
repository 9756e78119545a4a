// The GPU's elementwise kernels (add, scale, cast and RoPE), and the embedding with its
// gradient.
#include <numeric>

#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

template <class T, int N>
void add_floats(const Launch& launch, const Queue& queue) {
  const T* a = launch.inputs[0].as<T>();
  const T* b = launch.inputs[1].as<T>();
  T* sum = launch.outputs[0].as<T>();
  // A bias repeats for each row; a full-size addend does not repeat.
  const int64_t period = launch.inputs[1].size();
  for_each(queue, launch.inputs[0].size() / N, [=] __device__(int64_t pack) {
    const int64_t at = pack * N;
    store(load<N>(a + at) + load<N>(b + (at < period ? at : at % period)), sum + at);
  });
}

void add_integers(const Launch& launch, const Queue& queue) {
  const auto* a = launch.inputs[0].as<uint64_t>();
  const auto* b = launch.inputs[1].as<uint64_t>();
  auto* sum = launch.outputs[0].as<uint64_t>();
  for_each(queue, launch.inputs[0].size(), [=] __device__(int64_t i) { sum[i] = a[i] + b[i]; });
}

template <class T, int N>
void scale_floats(const Launch& launch, const Queue& queue) {
  const T* x = launch.inputs[0].as<T>();
  T* y = launch.outputs[0].as<T>();
  const float factor = launch.op.as<ops::Scale>().factor;
  for_each(queue, launch.inputs[0].size() / N, [=] __device__(int64_t pack) {
    Floats<N> values = load<N>(x + pack * N);
    for (int i = 0; i < N; ++i) values[i] *= factor;
    store(values, y + pack * N);
  });
}

template <class T, int N>
void cast_to_floats(const Launch& launch, const Queue& queue) {
  const T* x = launch.inputs[0].as<T>();
  auto* y = launch.outputs[0].as<float>();
  for_each(queue, launch.inputs[0].size() / N,
           [=] __device__(int64_t pack) { store(load<N>(x + pack * N), y + pack * N); });
}

// A thread takes N pairs of one head. In place, the value heads need no thread.
template <class T, int N>
void rotate(const Launch& launch, const Queue& queue) {
  const T* x = launch.inputs[0].as<T>();
  const auto* table = launch.inputs[1].as<float>();
  const int32_t* positions = launch.positions();
  T* y = launch.outputs[0].as<T>();
  const Heads heads = launch.op.forward<ops::Rope>().heads;
  const int half = static_cast<int>(launch.inputs[1].columns) / 2;
  if (x != y && 2 * half < heads.size) {
    for_each(queue, launch.inputs[0].size() / N,
             [=] __device__(int64_t pack) { store(load<N>(x + pack * N), y + pack * N); });
  }
  const int rotated_heads = heads.query + heads.key_value;
  const int row_packs = (x == y ? rotated_heads : rotated_heads + heads.key_value) * (half / N);
  const int length = launch.op.forward<ops::Rope>().seq_len;
  const float direction = launch.op.is<ops::Rope>() ? 1 : -1;
  for_each(queue, launch.inputs[0].rows * row_packs, [=] __device__(int64_t pack) {
    const int64_t row = pack / row_packs;
    const int pair = static_cast<int>(pack - row * row_packs) * N;
    const int head = pair / half;
    const int64_t at = row * heads.qkv_columns() + int64_t{head} * heads.size + pair % half;
    Floats<N> low = load<N>(x + at);
    Floats<N> high = load<N>(x + at + half);
    if (head < rotated_heads) {
      const int64_t position =
          positions != nullptr ? positions[row] : static_cast<int>(row) % length;
      const Floats<N> cosines = load<N>(table + position * 2 * half + pair % half);
      const Floats<N> sines = load<N>(table + position * 2 * half + half + pair % half);
      for (int i = 0; i < N; ++i) {
        const float new_low = fmaf(-direction * sines[i], high[i], low[i] * cosines[i]);
        high[i] = fmaf(direction * sines[i], low[i], high[i] * cosines[i]);
        low[i] = new_low;
      }
    }
    store(low, y + at);
    store(high, y + at + half);
  });
}

template <class T, int N>
void look_up(const Launch& launch, const Queue& queue) {
  const auto* ids = launch.inputs[0].as<int32_t>();
  const T* table = launch.inputs[1].as<T>();
  T* x = launch.outputs[0].as<T>();
  const int64_t rows = launch.inputs[1].rows;
  const int64_t width = launch.inputs[1].columns;
  const int first_id = launch.op.forward<ops::Embedding>().first_id;
  for_each(queue, launch.outputs[0].size() / N, [=] __device__(int64_t pack) {
    const int64_t token = pack * N / width;
    const int64_t row = ids[token] - first_id;
    store(row >= 0 && row < rows ? load<N>(table + (row - token) * width + pack * N) : Floats<N>{},
          x + pack * N);
  });
}

constexpr int kIdsInFlight = 16;  // that a lane loads before the warp votes

// A warp takes 32 packs of one token. The first token with a given id sums the gradients of all
// tokens with that id, in order, so no atomics are needed.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    scatter_kernel(const T* dx, const int32_t* ids, int tokens, int width, ops::Embedding op,
                   int64_t rows, float* dtable) {
  const auto warps_per_token = static_cast<int>(ceil_div(width / N, kLanes));
  const int64_t warp = thread_index() / kLanes;
  const int64_t token = warp / warps_per_token;
  if (token >= tokens) return;
  const int32_t id = ids[token];
  const int64_t row = id - op.first_id;
  if (row < 0 || row >= rows || id == op.padding_id) return;
  const int column = (static_cast<int>(warp % warps_per_token) * kLanes + lane_index()) * N;

  Floats<N> sum{};
  for (int batch = 0; batch < tokens; batch += kIdsInFlight * kLanes) {
    unsigned matches = 0;  // a bit for each of this lane's ids
#pragma unroll
    for (int i = 0; i < kIdsInFlight; ++i) {
      const int own = batch + i * kLanes + lane_index();
      matches |= own < tokens && ids[own] == id ? 1U << i : 0;
    }
    if (__ballot_sync(kAllLanes, matches != 0) == 0) continue;
    for (int first = batch; first < Min()(tokens, batch + kIdsInFlight * kLanes);
         first += kLanes, matches >>= 1U) {
      for (unsigned same = __ballot_sync(kAllLanes, (matches & 1U) != 0); same != 0;
           same &= same - 1) {
        const int64_t other = first + __ffs(static_cast<int>(same)) - 1;
        if (other < token) return;
        if (column < width) sum = sum + load<N>(dx + other * width + column);
      }
    }
  }
  if (column < width)
    store(sum + load<N>(dtable + row * width + column), dtable + row * width + column);
}

template <class T, int N>
void scatter(const Launch& launch, const Queue& queue) {
  const Operand& dx = launch.inputs[0];
  const Operand& dtable = launch.outputs[0];
  if (!launch.op.accumulates()) zero(launch, queue);
  start(queue, scatter_kernel<T, N>, ceil_div(dx.rows * ceil_div(dx.columns / N, kLanes), kWarps),
        dx.as<T>(), launch.inputs[1].as<int32_t>(), static_cast<int>(dx.rows),
        static_cast<int>(dx.columns), launch.op.forward<ops::Embedding>(), dtable.rows,
        dtable.as<float>());
}

}  // namespace

void zero(const Launch& launch, const Queue& queue) { fill_with_zeros(launch.outputs[0], queue); }

void fill_with_zeros(const Operand& x, const Queue& queue) {
  if (queue.is_dry_run || x.size() == 0) return;
  const cudaError_t result = cudaMemsetAsync(x.data, 0, x.bytes(), queue.acquire_stream());
  if (result != cudaSuccess) fail_to_launch(result);
}

void add(const Launch& launch, const Queue& queue) {
  if (launch.inputs[0].type == DType::i64) return add_integers(launch, queue);
  GRAPPE_DISPATCH(add_floats, inputs[0], launch.inputs[1].size())
}

void scale(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(scale_floats, inputs[0], launch.inputs[0].size())
}

void cast(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(cast_to_floats, inputs[0], launch.inputs[0].size())
}

void rope(const Launch& launch, const Queue& queue) {
  const int64_t size = launch.op.forward<ops::Rope>().heads.size;
  GRAPPE_DISPATCH(rotate, inputs[0], std::gcd(size, launch.inputs[1].columns / 2))
}

void embedding(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(look_up, inputs[1], launch.inputs[1].columns)
}

void embedding_backward(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(scatter, inputs[0], launch.inputs[0].columns)
}

}  // namespace grappe::cuda
