// RMSNorm, its gradient and the bias gradient on the GPU. Both norms are one kernel over the
// segments of a row: the whole row, or each head.
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

constexpr int kTileRows = 16;  // rows that a block sums; column_sums_kernel then adds the tiles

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
};

template <class T>
struct Weights {
  const T* first;
  const T* second;

  __device__ const T* of(const Segments& s, int segment) const {
    return segment < s.with_first_weight ? first : second;
  }
};

// A warp takes a segment. With an addend, it normalizes the rounded sum, as the two unfused ops
// would.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    norm_kernel(Segments s, const T* x, const T* addend, Weights<T> weights, T* y, T* sum) {
  const int64_t item = thread_index() / kLanes;
  if (item >= s.rows * s.count) return;
  const auto segment = static_cast<int>(item % s.count);
  const int64_t begin = item * s.width;
  const T* source = addend != nullptr ? sum : x;
  float squares = 0;
  for (int i = lane_index() * N; i < s.width; i += kLanes * N) {
    if (addend != nullptr)
      store(load<N>(x + begin + i) + load<N>(addend + begin + i), sum + begin + i);
    const Floats<N> v = load<N>(source + begin + i);
    for (int j = 0; j < N; ++j) squares = fmaf(v[j], v[j], squares);
  }
  const float scale = 1 / sqrtf(across_warp(squares, Sum()) / static_cast<float>(s.width) + s.eps);
  for (int i = lane_index() * N; i < s.width; i += kLanes * N) {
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
  const Segments s(launch);
  const bool adds = launch.op.is<ops::AddRmsNorm>();
  start(queue, norm_kernel<T, N>, ceil_div(s.rows * s.count, kWarps), s, launch.inputs[0].as<T>(),
        adds ? launch.inputs[1].as<T>() : nullptr,
        Weights<T>{launch.inputs[adds ? 2 : 1].as<T>(), launch.inputs.back().as<T>()},
        launch.outputs[0].as<T>(), adds ? launch.outputs[1].as<T>() : nullptr);
}

// dx = inverse_rms dy w - x_factor x
struct Factors {
  float inverse_rms;
  float x_factor;
};

template <class T, int N>
__device__ Factors factors_of(const Segments& s, const T* dy, const T* x, const T* weight) {
  float squares = 0;
  float dot = 0;
  for (int i = lane_index() * N; i < s.width; i += kLanes * N) {
    const Floats<N> v = load<N>(x + i);
    const Floats<N> g = load<N>(dy + i);
    const Floats<N> w = load<N>(weight + i);
    for (int j = 0; j < N; ++j) {
      squares = fmaf(v[j], v[j], squares);
      dot = fmaf(g[j] * (w[j] + s.weight_offset), v[j], dot);
    }
  }
  const auto width = static_cast<float>(s.width);
  const float r = 1 / sqrtf(across_warp(squares, Sum()) / width + s.eps);
  return {r, across_warp(dot, Sum()) / width * r * r * r};
}

// A block takes a tile of rows: first warps go along them, then threads go down the columns, which
// are still in cache, with the weight's gradient in registers.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    norm_backward_kernel(Segments s, const T* dy, const T* x, Weights<T> weights, const T* other,
                         T* dx, Factors* factors, float* tile_sums) {
  const int64_t first = int64_t{blockIdx.x} * kTileRows;
  const int64_t end = first + kTileRows < s.rows ? first + kTileRows : s.rows;
  for (int64_t item = first * s.count + threadIdx.x / kLanes; item < end * s.count;
       item += kWarps) {
    const Factors found = factors_of<T, N>(s, dy + item * s.width, x + item * s.width,
                                           weights.of(s, static_cast<int>(item % s.count)));
    if (lane_index() == 0) factors[item] = found;
  }
  __syncthreads();
  const int columns = s.count * s.width;
  for (int column = static_cast<int>(threadIdx.x) * N; column < columns; column += kThreads * N) {
    const int segment = column / s.width;
    const Floats<N> w = load<N>(weights.of(s, segment) + column % s.width);
    Floats<N> dw{};
    for (int64_t row = first; row < end; ++row) {
      const int64_t at = row * columns + column;
      Floats<N> g = load<N>(dy + at);
      if (segment < s.normed) {
        const Factors f = factors[row * s.count + segment];
        const Floats<N> v = load<N>(x + at);
        for (int j = 0; j < N; ++j) {
          dw[j] = fmaf(g[j] * f.inverse_rms, v[j], dw[j]);
          g[j] = fmaf(-f.x_factor, v[j], g[j] * f.inverse_rms * (w[j] + s.weight_offset));
        }
      }
      store(other != nullptr ? g + load<N>(other + at) : g, dx + at);
    }
    store(dw, tile_sums + int64_t{blockIdx.x} * columns + column);
  }
}

// out [width] gets the sum of `repeats` runs of that width in each of the tiles' rows. A block
// takes eight columns, one 32-byte sector of each row.
constexpr int kSummedColumns = 8;
__global__ void __launch_bounds__(kThreads)
    column_sums_kernel(const float* tile_sums, int64_t tiles, int64_t stride, int repeats,
                       int width, bool accumulate, float* out) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int column = static_cast<int>(blockIdx.x) * kSummedColumns + thread % kSummedColumns;
  float sum = 0;
  for (int64_t tile = thread / kSummedColumns; tile < tiles && column < width;
       tile += kThreads / kSummedColumns) {
    for (int64_t repeat = 0; repeat < repeats; ++repeat)
      sum += tile_sums[tile * stride + repeat * width + column];
  }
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
  return round_up(tile_count(launch) * launch.inputs[0].columns * size_of(DType::f32), 16);
}

void sum_tiles(const Launch& launch, const Queue& queue, int64_t first_column, int repeats,
               const Operand& out) {
  start(queue, column_sums_kernel, ceil_div(out.size(), kSummedColumns),
        reinterpret_cast<float*>(launch.workspace) + first_column, tile_count(launch),
        launch.inputs[0].columns, repeats, static_cast<int>(out.size()), launch.op.accumulates(),
        out.as<float>());
}

template <class T, int N>
void normalize_backward(const Launch& launch, const Queue& queue) {
  const Segments s(launch);
  const std::vector<Operand>& in = launch.inputs;
  const bool by_heads = launch.op.is<ops::QkNormBackward>();
  start(queue, norm_backward_kernel<T, N>, tile_count(launch), s, in[0].as<T>(), in[1].as<T>(),
        Weights<T>{in[2].as<T>(), in[by_heads ? 3 : 2].as<T>()},
        !by_heads && in.size() > 3 ? in[3].as<T>() : nullptr, launch.outputs[0].as<T>(),
        reinterpret_cast<Factors*>(launch.workspace + tile_sums_bytes(launch)),
        reinterpret_cast<float*>(launch.workspace));
  sum_tiles(launch, queue, 0, s.with_first_weight, launch.outputs[1]);
  if (!by_heads) return;
  sum_tiles(launch, queue, int64_t{s.with_first_weight} * s.width, s.normed - s.with_first_weight,
            launch.outputs[2]);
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
  sum_tiles(launch, queue, 0, 1, launch.outputs[0]);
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
