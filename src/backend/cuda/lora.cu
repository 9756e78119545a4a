// The GPU's kernels for LoRA and QLoRA, beyond the matmuls.
#include "backend/cuda/kernel_tools.cuh"
#include "base/nf4.h"

namespace grappe::cuda {
namespace {

using Levels = Floats<kNf4Levels.size()>;

// A thread takes N bytes of a block's codes, which give two packs of weights.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    dequantize_kernel(const Nf4Block* blocks, int64_t count, Levels levels, T* weights) {
  // Lanes look up different levels, which only shared memory serves at once.
  float* table = block_scratch();
  if (threadIdx.x == 0) {
    for (int i = 0; i < 16; ++i) table[i] = levels[i];
  }
  __syncthreads();
  const int64_t index = thread_index() * N / Nf4Block::kBytes;
  if (index >= count) return;
  const int64_t first = thread_index() * N % Nf4Block::kBytes;
  const Nf4Block& block = blocks[index];
  Floats<N> low;
  Floats<N> high;
  for (int i = 0; i < N; ++i) {
    const unsigned both = block.codes[first + i];
    low[i] = block.scale * table[both & 0xfU];
    high[i] = block.scale * table[both >> 4U];
  }
  store(low, weights + index * Nf4Block::kValues + first);
  store(high, weights + index * Nf4Block::kValues + Nf4Block::kBytes + first);
}

template <class T, int N>
void widen_blocks(const Launch& launch, const Queue& queue) {
  const int64_t count = launch.inputs[0].size();
  Levels levels;
  std::ranges::copy(kNf4Levels, levels.items);
  start(queue, dequantize_kernel<T, N>, ceil_div(count * Nf4Block::kBytes / N, kThreads),
        launch.inputs[0].as<Nf4Block>(), count, levels, launch.outputs[0].as<T>());
}

template <class T, int N>
void spread_blocks(const Launch& launch, const Queue& queue) {
  const auto op = launch.op.as<ops::BlockDiagonal>();
  const T* blocks = launch.inputs[0].as<T>();
  T* matrix = launch.outputs[0].as<T>();
  const int64_t width = launch.inputs[0].columns;
  const int64_t columns = launch.outputs[0].columns;
  for_each(queue, launch.outputs[0].size() / N, [=] __device__(int64_t pack) {
    const ops::BlockDiagonal::Source source = op.source_of(pack * N / columns);
    const int64_t column = pack * N % columns;
    Floats<N> values{};
    if (column / width == source.block)
      values = load<N>(blocks + source.row * width + column % width);
    for (int i = 0; i < N; ++i) values[i] *= op.scale;
    store(values, matrix + pack * N);
  });
}

template <class T>
void add_to_wide(const Launch& launch, const Queue& queue) {
  const T* narrow = launch.inputs[0].as<T>();
  T* wide = launch.outputs[0].as<T>();
  const int64_t count = launch.inputs[0].columns;
  const int64_t width = launch.outputs[0].columns;
  const int64_t first = launch.op.as<ops::AddColumns>().first;
  for_each(queue, launch.inputs[0].size(), [=] __device__(int64_t at) {
    const int64_t column = first + at % count;
    if (column < 0 || column >= width) return;
    T* sum = wide + at / count * width + column;
    store(load<1>(sum) + load<1>(narrow + at), sum);
  });
}

template <class T>
void take_from_wide(const Launch& launch, const Queue& queue) {
  const T* wide = launch.inputs[0].as<T>();
  T* narrow = launch.outputs[0].as<T>();
  const int64_t count = launch.outputs[0].columns;
  const int64_t width = launch.inputs[0].columns;
  const int64_t first = launch.op.as<ops::TakeColumns>().first;
  for_each(queue, launch.outputs[0].size(), [=] __device__(int64_t at) {
    const int64_t column = first + at % count;
    const bool is_held = column >= 0 && column < width;
    store(is_held ? load<1>(wide + at / count * width + column) : Floats<1>{}, narrow + at);
  });
}

}  // namespace

void dequantize(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(widen_blocks, outputs[0], Nf4Block::kBytes)
}

void block_diagonal(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH(spread_blocks, inputs[0], launch.inputs[0].columns)
}

void block_diagonal_backward(const Launch& launch, const Queue& queue) {
  const auto op = launch.op.as<ops::BlockDiagonalBackward>();
  const auto* matrix = launch.inputs[0].as<float>();
  auto* blocks = launch.outputs[0].as<float>();
  const int64_t width = launch.outputs[0].columns;
  const int64_t columns = launch.inputs[0].columns;
  for_each(queue, launch.inputs[0].rows * width, [=] __device__(int64_t at) {
    const ops::BlockDiagonal::Source source = op.forward.source_of(at / width);
    if (source.block < 0) return;
    float& sum = blocks[source.row * width + at % width];
    sum = fmaf(matrix[at / width * columns + source.block * width + at % width], op.forward.scale,
               op.accumulate ? sum : 0);
  });
}

void add_columns(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH_TYPE(add_to_wide, inputs[0])
}

void take_columns(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH_TYPE(take_from_wide, inputs[0])
}

}  // namespace grappe::cuda
