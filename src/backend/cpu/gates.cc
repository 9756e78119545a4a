// The CPU's gated activations: SwiGLU, GeGLU, and the gates of attention and of shared experts.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gates.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Activation activation(Floats x, bool is_gelu) {
  if (!is_gelu) return silu(x);
  const Floats cubic = x * x * splat(ops::kGeluCubic);
  const Floats opening = sigmoid(x * (cubic + splat(ops::kGeluLinear)));
  const Floats inner_slope = hn::MulAdd(cubic, splat(3), splat(ops::kGeluLinear));
  return {x * opening, hn::MulAdd(x * opening * inner_slope, splat(1) - opening, opening)};
}

template <class T>
void swiglu(const Launch& launch, const ThreadTeam& team) {
  const bool is_gelu = launch.op.forward<ops::SwiGlu>().is_gelu;
  const int64_t width = launch.outputs[0].columns;
  team.for_tiles(
      launch.inputs[0].rows, rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t row = begin; row < end; ++row) {
          const T* gates = launch.inputs[0].as<const T>() + row * 2 * width;
          T* y = launch.outputs[0].as<T>() + row * width;
          for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
            store(activation(load(gates + i, n), is_gelu).value * load(gates + width + i, n), y + i,
                  n);
          });
        }
      });
}

template <class T>
void swiglu_backward(const Launch& launch, const ThreadTeam& team) {
  const bool is_gelu = launch.op.forward<ops::SwiGlu>().is_gelu;
  const int64_t width = launch.inputs[0].columns;
  team.for_tiles(
      launch.inputs[0].rows, rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t row = begin; row < end; ++row) {
          const T* dy = launch.inputs[0].as<const T>() + row * width;
          const T* gates = launch.inputs[1].as<const T>() + row * 2 * width;
          T* dgates = launch.outputs[0].as<T>() + row * 2 * width;
          T* y = launch.outputs.size() > 1 ? launch.outputs[1].as<T>() + row * width : nullptr;
          for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
            const Activation gate = activation(load(gates + i, n), is_gelu);
            const Floats up = load(gates + width + i, n);
            const Floats gradient = load(dy + i, n);
            store(gradient * up * gate.slope, dgates + i, n);
            store(gradient * gate.value, dgates + width + i, n);
            if (y != nullptr) store(gate.value * up, y + i, n);
          });
        }
      });
}

HWY_INLINE Activation gate_factor(Floats x, bool is_silu) {
  if (is_silu) return silu(x);
  const Floats opening = sigmoid(x);
  return {opening, opening * (splat(1) - opening)};
}

// Serves the backward pass too.
template <class T>
void gate(const Launch& launch, const ThreadTeam& team) {
  const bool is_silu = launch.op.forward<ops::Gate>().is_silu;
  const int64_t width = launch.inputs[0].columns;
  const bool is_by_token = launch.inputs[1].columns < width;
  const T* x = launch.inputs[0].as<const T>();
  const T* gates = launch.inputs[1].as<const T>();
  const T* dy = launch.inputs.size() > 2 ? launch.inputs[2].as<const T>() : nullptr;
  T* out = launch.outputs[0].as<T>();
  T* dgates = launch.outputs.back().as<T>();
  team.for_tiles(launch.inputs[0].rows, rows_per_tile(width),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t row = begin; row < end; ++row) {
                     const Activation of_token =
                         gate_factor(splat(is_by_token ? to_float(gates[row]) : 0), is_silu);
                     Floats sum = splat(0);
                     for_lanes(row * width, (row + 1) * width, [&](int64_t i, auto n) HWY_ATTR {
                       const Activation factor =
                           is_by_token ? of_token : gate_factor(load(gates + i, n), is_silu);
                       if (dy == nullptr) return store(load(x + i, n) * factor.value, out + i, n);
                       const Floats gradient = load(dy + i, n);
                       const Floats dgate = gradient * load(x + i, n) * factor.slope;
                       store(gradient * factor.value, out + i, n);
                       sum = sum + dgate;
                       if (!is_by_token) store(dgate, dgates + i, n);
                     });
                     if (dy != nullptr && is_by_token) store(splat(sum_of(sum)), dgates + row, 1);
                   }
                 });
}

GRAPPE_TYPED_KERNEL(swiglu, inputs[0])
GRAPPE_TYPED_KERNEL(swiglu_backward, inputs[0])
GRAPPE_TYPED_KERNEL(gate, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(swiglu)
GRAPPE_EXPORT_KERNEL(swiglu_backward)
GRAPPE_EXPORT_KERNEL(gate)

}  // namespace grappe::cpu
#endif
