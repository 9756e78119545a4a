// RMSNorm, its gradient and the bias gradient on the GPU. Both norms are one kernel over the
// segments of a row: the whole row, or each head.
#include <bit>

#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

constexpr int kTileRows = 16;     // rows that a block sums; column_sums_kernel then adds the tiles
constexpr int kRowsInFlight = 4;  // that a thread loads before it stores any

struct Segments {
  explicit Segments(const Launch& launch) : rows(launch.inputs[0].rows) {
    const Op& op = launch.op;
    if (!op.is<ops::QkNorm, ops::QkNormBackward>()) {
      const auto& norm =
          op.is<ops::AddRmsNorm>() ? op.as<ops::AddRmsNorm>().norm : op.forward<ops::RmsNorm>();
      const auto columns = static_cast<int>(launch.inputs[0].columns);
      eps = norm.eps;
      weight_offset = norm.weight_offset;
      width = norm.head_size > 0 ? norm.head_size : columns;
      with_first_weight = normed = count = columns / width;
      return;
    }
    const Heads heads = op.forward<ops::QkNorm>().heads;
    eps = op.forward<ops::QkNorm>().eps;
    weight_offset = op.forward<ops::QkNorm>().weight_offset;
    width = heads.size;
    with_first_weight = heads.query;
    normed = heads.query + heads.key_value;
    count = normed + heads.key_value;
  }

  int64_t rows;
  float eps = 0;
  float weight_offset = 0;
  int width = 0;
  int with_first_weight = 1;  // segments that use the first weight: for qk_norm, the query heads
  int normed = 1;             // segments that are normalized; the later ones are copied
  int count = 1;              // segments in a row
  int lanes = kLanes;         // that share a segment
};

// Narrow segments share a warp, so that no lane is idle.
Segments segments_for_packs(const Launch& launch, int pack) {
  Segments s(launch);
  s.lanes = static_cast<int>(std::bit_floor(std::clamp<unsigned>(s.width / pack / 2, 1, kLanes)));
  return s;
}

template <class T>
struct Weights {
  const T* first;
  const T* second;

  __device__ const T* of(const Segments& s, int segment) const {
    return segment < s.with_first_weight ? first : second;
  }
};

// With an addend, it normalizes the rounded sum, as the two unfused ops would.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    norm_kernel(Segments s, const T* x, const T* addend, Weights<T> weights, T* y, T* sum) {
  const int64_t item = int64_t{blockIdx.x} * (kThreads / s.lanes) + thread_in_block() / s.lanes;
  const int width = item < s.rows * s.count ? s.width : 0;  // all lanes must join the reduction
  const int first = thread_in_block() % s.lanes * N;
  const auto segment = static_cast<int>(item % s.count);
  const int64_t begin = item * s.width;
  const T* source = addend != nullptr ? sum : x;
  float squares = 0;
  for (int i = first; i < width; i += s.lanes * N) {
    Floats<N> v = load<N>(x + begin + i);
    if (addend != nullptr) {
      v = widened(rounded<T>(v + load<N>(addend + begin + i)));
      store(v, sum + begin + i);
    }
    for (int j = 0; j < N; ++j) squares = fmaf(v[j], v[j], squares);
  }
  squares = across_warp(squares, Sum(), s.lanes);
  const float scale = 1 / sqrtf(squares / static_cast<float>(s.width) + s.eps);
  for (int i = first; i < width; i += s.lanes * N) {
    Floats<N> v = load<N>(source + begin + i);
    if (segment < s.normed) {
      const Floats<N> weight = load<N>(weights.of(s, segment) + i);
      for (int j = 0; j < N; ++j) v[j] = v[j] * scale * (weight[j] + s.weight_offset);
    }
    store(v, y + begin + i);
  }
}

template <class T, int N>
void normalize(const Launch& launch, const Queue& queue) {
  const Segments s = segments_for_packs(launch, N);
  const bool adds = launch.op.is<ops::AddRmsNorm>();
  start(queue, norm_kernel<T, N>, ceil_div(s.rows * s.count, kThreads / s.lanes), s,
        launch.inputs[0].as<T>(), adds ? launch.inputs[1].as<T>() : nullptr,
        Weights<T>{launch.inputs[adds ? 2 : 1].as<T>(), launch.inputs.back().as<T>()},
        launch.outputs[0].as<T>(), adds ? launch.outputs[1].as<T>() : nullptr);
}

// dx = inverse_rms dy w - x_factor x
struct Factors {
  float inverse_rms;
  float x_factor;
};

// By the lanes that share the segment. Those without one pass a width of 0.
template <class T, int N>
__device__ Factors factors_of(const Segments& s, int width, const T* dy, const T* x,
                              const T* weight) {
  float squares = 0;
  float dot = 0;
#pragma unroll 2
  for (int i = thread_in_block() % s.lanes * N; i < width; i += s.lanes * N) {
    const Floats<N> v = load<N>(x + i);
    const Floats<N> g = load<N>(dy + i);
    const Floats<N> w = load<N>(weight + i);
    for (int j = 0; j < N; ++j) {
      squares = fmaf(v[j], v[j], squares);
      dot = fmaf(g[j] * (w[j] + s.weight_offset), v[j], dot);
    }
  }
  const auto size = static_cast<float>(s.width);
  const float r = 1 / sqrtf(across_warp(squares, Sum(), s.lanes) / size + s.eps);
  return {r, across_warp(dot, Sum(), s.lanes) / size * r * r * r};
}

// A block takes a tile of rows: first lanes go along them, then threads go down the columns, which
// are still in cache, with the weight's gradient in registers.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    norm_backward_kernel(Segments s, const T* dy, const T* x, Weights<T> weights, const T* other,
                         T* dx, Factors* factors, float* tile_sums) {
  const int64_t first = int64_t{blockIdx.x} * kTileRows;
  const int rows = first + kTileRows < s.rows ? kTileRows : static_cast<int>(s.rows - first);
  const int columns = s.count * s.width;
  const int64_t begin = first * columns;
  factors += first * s.count;
  for (int done = 0; done < rows * s.count; done += threads_in_block() / s.lanes) {
    const int item = done + thread_in_block() / s.lanes;
    const bool exists = item < rows * s.count;
    const int64_t at = begin + int64_t{item} * s.width;
    const Factors found =
        factors_of<T, N>(s, exists ? s.width : 0, dy + at, x + at, weights.of(s, item % s.count));
    if (exists && thread_in_block() % s.lanes == 0) factors[item] = found;
  }
  __syncthreads();
  for (int column = thread_in_block() * N; column < columns; column += threads_in_block() * N) {
    const int segment = column / s.width;
    const Floats<N> w = load<N>(weights.of(s, segment) + column % s.width);
    Floats<N> dw{};
    for (int done = 0; done < rows; done += kRowsInFlight) {
      Pack<Pack<T, N>, kRowsInFlight> gradients;
      Pack<Pack<T, N>, kRowsInFlight> inputs;
      Pack<Pack<T, N>, kRowsInFlight> others{};
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int64_t at = begin + (Min()(done + i, rows - 1) * columns + column);
        gradients[i] = load_stored<N>(dy + at);
        inputs[i] = load_stored<N>(x + at);
        if (other != nullptr) others[i] = load_stored<N>(other + at);
      }
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        if (done + i >= rows) break;
        Floats<N> g = widened(gradients[i]);
        const Floats<N> v = widened(inputs[i]);
        const Factors f = factors[(done + i) * s.count + segment];
        for (int j = 0; j < N && segment < s.normed; ++j) {
          dw[j] = fmaf(g[j] * f.inverse_rms, v[j], dw[j]);
          g[j] = fmaf(-f.x_factor, v[j], g[j] * f.inverse_rms * (w[j] + s.weight_offset));
        }
        store(g + widened(others[i]), dx + begin + ((done + i) * columns + column));
      }
    }
    store(dw, tile_sums + int64_t{blockIdx.x} * columns + column);
  }
}

// out [width] gets the sum of the rows of x [rows, width], and may be the first of them. A block
// takes eight columns, one 32-byte sector of each row.
constexpr int kSummedColumns = 8;
__global__ void __launch_bounds__(kThreads)
    column_sums_kernel(const float* x, int64_t rows, int width, bool accumulate, float* out) {
  const int thread = thread_in_block();
  const int column = static_cast<int>(blockIdx.x) * kSummedColumns + thread % kSummedColumns;
  const int64_t end = column < width ? rows : 0;
  float sum = 0;
#pragma unroll 16
  for (int64_t row = thread / kSummedColumns; row < end; row += kThreads / kSummedColumns)
    sum += x[row * width + column];
  float* sums = block_scratch();
  sums[thread] = sum;
  __syncthreads();
  if (thread >= kSummedColumns || column >= width) return;
  for (int other = thread + kSummedColumns; other < kThreads; other += kSummedColumns)
    sum += sums[other];
  out[column] = accumulate ? out[column] + sum : sum;
}

int64_t tile_count(const Launch& launch) { return ceil_div(launch.inputs[0].rows, kTileRows); }

// The workspace begins with the tiles' sums.
int64_t tile_sums_bytes(const Launch& launch) {
  return round_up(
      std::max<int64_t>(1, tile_count(launch)) * launch.inputs[0].columns * size_of(DType::f32),
      16);
}

void sum_rows_of(const float* x, int64_t rows, const Operand& out, bool accumulate,
                 const Queue& queue) {
  start(queue, column_sums_kernel, ceil_div(out.size(), kSummedColumns), x, rows,
        static_cast<int>(out.size()), accumulate, out.as<float>());
}

template <class T, int N>
void normalize_backward(const Launch& launch, const Queue& queue) {
  const Segments s = segments_for_packs(launch, N);
  const std::vector<Operand>& in = launch.inputs;
  const bool by_heads = launch.op.is<ops::QkNormBackward>();
  const bool accumulate = launch.op.accumulates();
  auto* tile_sums = reinterpret_cast<float*>(launch.workspace);
  const int threads = in[0].columns / N <= kThreads / 2 ? kThreads / 2 : kThreads;
  start(queue, norm_backward_kernel<T, N>, Grid{tile_count(launch), threads}, s, in[0].as<T>(),
        in[1].as<T>(), Weights<T>{in[2].as<T>(), in[by_heads ? 3 : 2].as<T>()},
        !by_heads && in.size() > 3 ? in[3].as<T>() : nullptr, launch.outputs[0].as<T>(),
        reinterpret_cast<Factors*>(launch.workspace + tile_sums_bytes(launch)), tile_sums);
  if (s.count == 1)
    return sum_rows_of(tile_sums, tile_count(launch), launch.outputs[1], accumulate, queue);
  // First over the tiles, and then over the segments that share a weight.
  sum_rows_of(tile_sums, tile_count(launch), {launch.workspace, DType::f32, 1, in[0].columns},
              false, queue);
  sum_rows_of(tile_sums, s.with_first_weight, launch.outputs[1], accumulate, queue);
  if (!by_heads) return;
  sum_rows_of(tile_sums + int64_t{s.with_first_weight} * s.width, s.normed - s.with_first_weight,
              launch.outputs[2], accumulate, queue);
}

template <class T, int N>
void sum_columns(const Launch& launch, const Queue& queue) {
  const T* dy = launch.inputs[0].as<T>();
  const int64_t rows = launch.inputs[0].rows;
  const int64_t width = launch.inputs[0].columns;
  auto* tile_sums = reinterpret_cast<float*>(launch.workspace);
  for_each(queue, tile_count(launch) * width / N, [=] __device__(int64_t pack) {
    const int64_t tile = pack * N / width;
    Floats<N> sum{};
    for (int64_t row = tile * kTileRows; row < rows && row < (tile + 1) * kTileRows; ++row) {
      sum = sum + load<N>(dy + (row - tile) * width + pack * N);
    }
    store(sum, tile_sums + pack * N);
  });
  sum_rows_of(tile_sums, tile_count(launch), launch.outputs[0], launch.op.accumulates(), queue);
}

}  // namespace

int64_t column_sums_workspace(const Launch& launch) {
  if (launch.op.is<ops::BiasGradient>()) return tile_sums_bytes(launch);
  const Segments s(launch);
  return tile_sums_bytes(launch) + s.rows * s.count * static_cast<int64_t>(sizeof(Factors));
}

void norm(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(normalize, inputs[0], Segments(launch).width)
}

void norm_backward(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(normalize_backward, inputs[0], Segments(launch).width)
}

void bias_gradient(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(sum_columns, inputs[0], launch.inputs[0].columns)
}

}  // namespace grappe::cuda
