// The causal convolution and its gradient on the CPU. A work item goes down a tile of rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/causal_conv.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "base/range.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaps = ops::kMaxConvTaps;
constexpr int64_t kTileRows = 128;

// The workspace consists of matrices of [kTaps, channels] in fp32, in which row d is for the token
// d places back: the weight, then one for each thread, and then one for each tile of rows.
template <class T>
class Convolution {
 public:
  explicit Convolution(const Launch& launch)
      : channels(launch.inputs[0].columns),
        rows(launch.inputs[0].rows),
        taps(launch.inputs[1].columns),
        x_(launch.inputs[0].as<const T>()),
        positions_(launch.positions()),
        length_(launch.op.forward<ops::CausalConv>().seq_len),
        workspace_(reinterpret_cast<float*>(launch.workspace)) {
    const T* weight = launch.inputs[1].as<const T>();
    for (int64_t i = 0; i < channels * taps; ++i)
      matrix(0)[(taps - 1 - i % taps) * channels + i / taps] = to_float(weight[i]);
  }

  float* matrix(int64_t index) const { return workspace_ + index * kTaps * channels; }
  // How many tokens a row sees, its own included.
  int64_t reach(int64_t row) const {
    return std::min(taps, 1 + (positions_ != nullptr ? positions_[row] : row % length_));
  }
  template <class Lanes>
  HWY_INLINE Floats input(int64_t row, int64_t channel, Lanes n) const {
    return load(x_ + row * channels + channel, n);
  }
  template <class Lanes>
  HWY_INLINE Floats weight(int64_t back, int64_t channel, Lanes n) const {
    return load(workspace_ + back * channels + channel, n);
  }
  template <class Lanes>
  HWY_INLINE Activation output(int64_t row, int64_t count, int64_t channel, Lanes n) const {
    Floats sum = splat(0);
    for (int64_t back = 0; back < count; ++back)
      sum = hn::MulAdd(weight(back, channel, n), input(row - back, channel, n), sum);
    return silu(sum);
  }

  const int64_t channels;
  const int64_t rows;
  const int64_t taps;

 private:
  const T* x_;
  const int32_t* positions_;
  int64_t length_;
  float* workspace_;
};

template <class T>
void causal_conv(const Launch& launch, const ThreadTeam& team) {
  const Convolution<T> conv(launch);
  team.for_tiles(conv.rows, rows_per_tile(conv.channels), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      T* y = launch.outputs[0].as<T>() + row * conv.channels;
      const int64_t count = conv.reach(row);
      for_lanes(0, conv.channels, [&](int64_t i, auto n) HWY_ATTR {
        store(conv.output(row, count, i, n).value, y + i, n);
      });
    }
  });
}

// `pending` is a ring with the gradients of the last kTaps inputs, to which later rows still add.
template <class T>
void backward_over_tile(const Launch& launch, const Convolution<T>& conv, Range tile,
                        float* pending, float* dweight) {
  const int64_t channels = conv.channels;
  const auto gradient_of = [&](int64_t row) { return pending + row % kTaps * channels; };
  std::fill_n(dweight, kTaps * channels, 0.0F);
  for (int64_t row = tile.begin; row < tile.end + kTaps - 1; ++row) {
    std::fill_n(gradient_of(row), channels, 0.0F);
    if (row < conv.rows) {
      const T* dy = launch.inputs[2].as<const T>() + row * channels;
      const int64_t count = conv.reach(row);
      for_lanes(0, channels, [&](int64_t i, auto n) HWY_ATTR {
        const Floats dsum = load(dy + i, n) * conv.output(row, count, i, n).slope;
        for (int64_t back = 0; back < count; ++back) {
          float* dx = gradient_of(row - back) + i;
          store(hn::MulAdd(dsum, conv.weight(back, i, n), load(dx, n)), dx, n);
          float* dw = dweight + back * channels + i;
          if (row < tile.end)
            store(hn::MulAdd(dsum, conv.input(row - back, i, n), load(dw, n)), dw, n);
        }
      });
    }
    if (const int64_t done = row - (kTaps - 1); done >= tile.begin)
      copy_converted(gradient_of(done), channels, launch.outputs[0].as<T>() + done * channels);
  }
}

template <class T>
void causal_conv_backward(const Launch& launch, const ThreadTeam& team) {
  const Convolution<T> conv(launch);
  const int64_t tiles = ceil_div(conv.rows, kTileRows);
  const auto sums_of = [&](int64_t tile) { return conv.matrix(1 + team.size() + tile); };
  team.for_each(tiles, [&](int64_t tile, int thread) HWY_ATTR {
    backward_over_tile(launch, conv,
                       Range{tile, tile + 1}.scaled(kTileRows).intersect({0, conv.rows}),
                       conv.matrix(1 + thread), sums_of(tile));
  });
  auto* dweight = launch.outputs[1].as<float>();
  const bool accumulates = launch.op.accumulates();
  team.for_tiles(conv.channels * conv.taps, 1024, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t at = (conv.taps - 1 - i % conv.taps) * conv.channels + i / conv.taps;
      float sum = 0;
      for (int64_t tile = 0; tile < tiles; ++tile) sum += sums_of(tile)[at];
      dweight[i] = accumulates ? dweight[i] + sum : sum;
    }
  });
}

GRAPPE_TYPED_KERNEL(causal_conv, inputs[0])
GRAPPE_TYPED_KERNEL(causal_conv_backward, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(causal_conv)
GRAPPE_EXPORT_KERNEL(causal_conv_backward)

int64_t causal_conv_workspace(const Launch& launch, int threads) {
  const int64_t matrices = 1 + threads + ceil_div(launch.inputs[0].rows, HWY_NAMESPACE::kTileRows);
  return matrices * ops::kMaxConvTaps * launch.inputs[0].columns * size_of(DType::f32);
}

}  // namespace grappe::cpu
#endif
