// RMSNorm and its gradient on the CPU, over whole rows or over each query and key head.
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/norm.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "base/range.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// Each tile of rows leaves its own sum of the weight gradient in the workspace.
constexpr int64_t kBackwardRows = 64;

template <class T>
HWY_INLINE float inverse_rms(const T* x, int64_t width, float eps) {
  Floats squares = splat(0);
  for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
    const Floats v = load(x + i, n);
    squares = hn::MulAdd(v, v, squares);
  });
  return 1 / std::sqrt(sum_of(squares) / static_cast<float>(width) + eps);
}

template <class T>
HWY_INLINE void normalize(const T* x, const T* weight, int64_t width, float eps, float offset,
                          T* y) {
  const Floats scale = splat(inverse_rms(x, width, eps));
  for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
    store(load(x + i, n) * scale * (load(weight + i, n) + splat(offset)), y + i, n);
  });
}

// dx = r (dy w - x r^2 mean(dy w x)) + other, where r is the inverse RMS and `other` may be null.
template <class T>
HWY_INLINE void normalize_backward(const T* dy, const T* x, const T* weight, const T* other,
                                   int64_t width, float eps, float offset, T* dx, float* dweight) {
  Floats squares = splat(0);
  Floats dot = splat(0);
  for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
    const Floats v = load(x + i, n);
    squares = hn::MulAdd(v, v, squares);
    dot = hn::MulAdd(load(dy + i, n) * (load(weight + i, n) + splat(offset)), v, dot);
  });
  const float r = 1 / std::sqrt(sum_of(squares) / static_cast<float>(width) + eps);
  const Floats x_factor = splat(sum_of(dot) / static_cast<float>(width) * r * r * r);
  for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
    const Floats v = load(x + i, n);
    const Floats scaled = load(dy + i, n) * splat(r);
    store(hn::MulAdd(scaled, v, load(dweight + i, n)), dweight + i, n);
    Floats gradient = hn::NegMulAdd(v, x_factor, scaled * (load(weight + i, n) + splat(offset)));
    if (other != nullptr) gradient = gradient + load(other + i, n);
    store(gradient, dx + i, n);
  });
}

// Calls body(row, sums) for each row, then adds up the tiles' sums into outputs 1 and on.
template <class Body>
void with_weight_sums(const Launch& launch, const ThreadTeam& team, const Body& body) {
  const int64_t rows = launch.inputs[0].rows;
  const int64_t width = launch.inputs[2].size();
  const int64_t stride = (std::ssize(launch.outputs) - 1) * width;
  auto* sums = reinterpret_cast<float*>(launch.workspace);
  team.for_tiles(rows, kBackwardRows, [&](int64_t begin, int64_t end) HWY_ATTR {
    float* own = sums + begin / kBackwardRows * stride;
    std::fill_n(own, stride, 0.0F);
    for (int64_t row = begin; row < end; ++row) body(row, own);
  });
  team.for_each(std::ssize(launch.outputs) - 1, [&](int64_t index, int /*thread*/) HWY_ATTR {
    auto* out = launch.outputs[index + 1].as<float>();
    for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
      Floats sum = splat(0);
      for (int64_t tile = 0; tile * kBackwardRows < rows; ++tile) {
        sum = sum + load(sums + tile * stride + index * width + i, n);
      }
      store(launch.op.accumulates() ? sum + load(out + i, n) : sum, out + i, n);
    });
  });
}

// Serves add_rms_norm too.
template <class T>
void rms_norm(const Launch& launch, const ThreadTeam& team) {
  const bool adds = launch.op.is<ops::AddRmsNorm>();
  const auto& op = adds ? launch.op.as<ops::AddRmsNorm>().norm : launch.op.as<ops::RmsNorm>();
  const Operand& y = launch.outputs[0];
  const int64_t width = launch.inputs.back().size();
  const T* weight = launch.inputs.back().as<const T>();
  team.for_tiles(y.size() / width, rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t at = begin * width; at < end * width; at += width) {
      const T* x = launch.inputs[0].as<const T>() + at;
      if (adds) {
        const T* addend = launch.inputs[1].as<const T>() + at;
        T* sum = launch.outputs[1].as<T>() + at;
        for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
          store(load(x + i, n) + load(addend + i, n), sum + i, n);
        });
        x = sum;
      }
      normalize(x, weight, width, op.eps, op.weight_offset, y.as<T>() + at);
    }
  });
}

template <class T>
void rms_norm_backward(const Launch& launch, const ThreadTeam& team) {
  const std::vector<Operand>& in = launch.inputs;
  const int64_t width = in[2].size();
  const auto& op = launch.op.forward<ops::RmsNorm>();
  with_weight_sums(launch, team, [&](int64_t row, float* sums) HWY_ATTR {
    for (int64_t at = row * in[0].columns; at < (row + 1) * in[0].columns; at += width)
      normalize_backward(in[0].as<const T>() + at, in[1].as<const T>() + at, in[2].as<const T>(),
                         in.size() > 3 ? in[3].as<const T>() + at : nullptr, width, op.eps,
                         op.weight_offset, launch.outputs[0].as<T>() + at, sums);
  });
}

template <class T>
void qk_norm(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.forward<ops::QkNorm>();
  const Heads heads = op.heads;
  const int64_t width = heads.qkv_columns();
  team.for_tiles(launch.inputs[0].rows, rows_per_tile(width),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t row = begin; row < end; ++row) {
                     const T* x = launch.inputs[0].as<const T>() + row * width;
                     T* y = launch.outputs[0].as<T>() + row * width;
                     for (int head = 0; head < heads.query + heads.key_value;
                          ++head, x += heads.size, y += heads.size) {
                       const T* weight = launch.inputs[head < heads.query ? 1 : 2].as<const T>();
                       normalize(x, weight, heads.size, op.eps, op.weight_offset, y);
                     }
                     std::copy_n(x, heads.key_columns(), y);
                   }
                 });
}

template <class T>
void qk_norm_backward(const Launch& launch, const ThreadTeam& team) {
  const std::vector<Operand>& in = launch.inputs;
  const auto& op = launch.op.forward<ops::QkNorm>();
  const Heads heads = op.heads;
  const T* dy = in[0].as<const T>();
  T* dx = launch.outputs[0].as<T>();
  with_weight_sums(launch, team, [&](int64_t row, float* sums) HWY_ATTR {
    int64_t at = row * heads.qkv_columns();
    for (int head = 0; head < heads.query + heads.key_value; ++head, at += heads.size) {
      const int64_t which = head < heads.query ? 0 : 1;
      normalize_backward<T>(dy + at, in[1].as<const T>() + at, in[2 + which].as<const T>(), nullptr,
                            heads.size, op.eps, op.weight_offset, dx + at,
                            sums + which * heads.size);
    }
    if (dx != dy) std::copy_n(dy + at, heads.key_columns(), dx + at);
  });
}

GRAPPE_TYPED_KERNEL(rms_norm, inputs[0])
GRAPPE_TYPED_KERNEL(rms_norm_backward, inputs[0])
GRAPPE_TYPED_KERNEL(qk_norm, inputs[0])
GRAPPE_TYPED_KERNEL(qk_norm_backward, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(rms_norm)
GRAPPE_EXPORT_KERNEL(rms_norm_backward)
GRAPPE_EXPORT_KERNEL(qk_norm)
GRAPPE_EXPORT_KERNEL(qk_norm_backward)

int64_t norm_workspace(const Launch& launch, int /*threads*/) {
  const int64_t tiles = ceil_div(launch.inputs[0].rows, HWY_NAMESPACE::kBackwardRows);
  return tiles * 2 * launch.inputs[2].size() * size_of(DType::f32);
}

}  // namespace grappe::cpu
#endif
