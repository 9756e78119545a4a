// The causal convolution and its gradient on the GPU. A thread takes one channel down a tile of
// rows, with the last inputs in registers.
#include "backend/cuda/kernel_tools.cuh"

namespace grappe::cuda {
namespace {

constexpr int kTaps = ops::kMaxConvTaps;
constexpr int64_t kConvRows = 64;

// Element d is for the token d places back.
using Taps = Floats<kTaps>;

__device__ void push(Taps& taps, float newest) {
  for (int back = kTaps - 1; back > 0; --back) taps[back] = taps[back - 1];
  taps[0] = newest;
}

template <class T>
struct Convolution {
  explicit Convolution(const Launch& launch)
      : x(launch.inputs[0].as<T>()),
        weight(launch.inputs[1].as<T>()),
        positions(launch.positions()),
        rows(launch.inputs[0].rows),
        channels(launch.inputs[0].columns),
        taps(static_cast<int>(launch.inputs[1].columns)),
        length(launch.op.forward<ops::CausalConv>().seq_len) {}

  constexpr int64_t tiles() const { return ceil_div(rows, kConvRows); }
  __device__ Range rows_of(int64_t tile) const {
    return Range{tile, tile + 1}.scaled(kConvRows).intersect({0, rows});
  }
  __device__ float input(int64_t row, int64_t channel) const {
    return row >= 0 ? static_cast<float>(x[row * channels + channel]) : 0;
  }
  __device__ Taps inputs_before(int64_t row, int64_t channel) const {
    Taps inputs;
    for (int back = 0; back < kTaps; ++back) inputs[back] = input(row - 1 - back, channel);
    return inputs;
  }
  __device__ Taps weights_of(int64_t channel) const {
    Taps weights;
    for (int back = 0; back < kTaps; ++back)
      weights[back] = back < taps ? static_cast<float>(weight[(channel + 1) * taps - 1 - back]) : 0;
    return weights;
  }
  __device__ int position(int64_t row) const {
    return positions != nullptr ? positions[row] : static_cast<int>(row) % length;
  }
  __device__ static Activation output(const Taps& weights, const Taps& inputs, int position) {
    float sum = 0;
    for (int back = 0; back < kTaps; ++back) {
      if (back <= position) sum = fmaf(weights[back], inputs[back], sum);
    }
    return silu(sum);
  }

  const T* x;
  const T* weight;
  const int32_t* positions;
  int64_t rows;
  int64_t channels;
  int taps;
  int length;
};

template <class T>
void convolve(const Launch& launch, const Queue& queue) {
  const Convolution<T> conv(launch);
  T* y = launch.outputs[0].as<T>();
  for_each(queue, conv.tiles() * conv.channels, [=] __device__(int64_t item) {
    const int64_t channel = item % conv.channels;
    const Range tile = conv.rows_of(item / conv.channels);
    const Taps weights = conv.weights_of(channel);
    Taps inputs = conv.inputs_before(tile.begin, channel);
    for (int64_t row = tile.begin; row < tile.end; ++row) {
      push(inputs, conv.input(row, channel));
      y[row * conv.channels + channel] =
          static_cast<T>(conv.output(weights, inputs, conv.position(row)).value);
    }
  });
}

// Each tile leaves its sums of the weight's gradient in the workspace.
template <class T>
void convolve_backward(const Launch& launch, const Queue& queue) {
  const Convolution<T> conv(launch);
  const T* dy = launch.inputs[2].as<T>();
  T* dx = launch.outputs[0].as<T>();
  auto* tile_sums = reinterpret_cast<float*>(launch.workspace);
  for_each(queue, conv.tiles() * conv.channels, [=] __device__(int64_t item) {
    const int64_t channel = item % conv.channels;
    const Range tile = conv.rows_of(item / conv.channels);
    const Taps weights = conv.weights_of(channel);
    Taps inputs = conv.inputs_before(tile.begin, channel);
    Taps dinputs{};
    Taps dweights{};
    for (int64_t row = tile.begin; row < tile.end + kTaps - 1; ++row) {
      push(dinputs, 0);
      if (row < conv.rows) {
        push(inputs, conv.input(row, channel));
        const int position = conv.position(row);
        const float dsum = static_cast<float>(dy[row * conv.channels + channel]) *
                           conv.output(weights, inputs, position).slope;
        for (int back = 0; back < kTaps; ++back) {
          if (back > position) continue;
          dinputs[back] = fmaf(dsum, weights[back], dinputs[back]);
          if (row < tile.end) dweights[back] = fmaf(dsum, inputs[back], dweights[back]);
        }
      }
      if (const int64_t done = row - (kTaps - 1); done >= tile.begin)
        dx[done * conv.channels + channel] = static_cast<T>(dinputs[kTaps - 1]);
    }
    store(dweights, tile_sums + item * kTaps);
  });
  auto* dweight = launch.outputs[1].as<float>();
  const bool accumulate = launch.op.accumulates();
  for_each(queue, conv.channels * conv.taps, [=] __device__(int64_t i) {
    const int64_t at = i / conv.taps * kTaps + conv.taps - 1 - i % conv.taps;
    float sum = 0;
    for (int64_t tile = 0; tile < conv.tiles(); ++tile)
      sum += tile_sums[tile * conv.channels * kTaps + at];
    dweight[i] = accumulate ? dweight[i] + sum : sum;
  });
}

}  // namespace

int64_t causal_conv_workspace(const Launch& launch) {
  const Operand& x = launch.inputs[0];
  return ceil_div(x.rows, kConvRows) * x.columns * kTaps * size_of(DType::f32);
}

void causal_conv(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH_TYPE(convolve, inputs[0])
}

void causal_conv_backward(const Launch& launch, const Queue& queue) {
  GRAPPE_DISPATCH_TYPE(convolve_backward, inputs[0])
}

}  // namespace grappe::cuda
