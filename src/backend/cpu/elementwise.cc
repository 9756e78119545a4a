// The CPU's elementwise kernels (add, scale, bias and casts), and the bias gradient.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/elementwise.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void add(const Launch& launch, const ThreadTeam& team) {
  const T* a = launch.inputs[0].as<const T>();
  const T* b = launch.inputs[1].as<const T>();
  T* sum = launch.outputs[0].as<T>();
  team.for_tiles(launch.inputs[0].size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    if constexpr (std::is_integral_v<T>) {
      for (int64_t i = begin; i < end; ++i) sum[i] = a[i] + b[i];
    } else {
      for_lanes(begin, end, [&](int64_t i, auto n) HWY_ATTR {
        store(load(a + i, n) + load(b + i, n), sum + i, n);
      });
    }
  });
}

void add_kernel(const Launch& launch, const ThreadTeam& team) {
  switch (launch.inputs[0].type) {
    case DType::bf16: return add<Bf16>(launch, team);
    case DType::i64: return add<uint64_t>(launch, team);  // padding between slots may wrap
    case DType::f32: return add<float>(launch, team);
    default: fail_on_type(launch, launch.inputs[0].type);
  }
}

template <class T>
void scale(const Launch& launch, const ThreadTeam& team) {
  const T* x = launch.inputs[0].as<const T>();
  T* y = launch.outputs[0].as<T>();
  const float factor = launch.op.as<ops::Scale>().factor;
  team.for_tiles(launch.inputs[0].size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    for_lanes(begin, end,
              [&](int64_t i, auto n) HWY_ATTR { store(load(x + i, n) * splat(factor), y + i, n); });
  });
}

template <class T>
void add_bias(const Launch& launch, const ThreadTeam& team) {
  const int64_t width = launch.inputs[0].columns;
  const T* bias = launch.inputs[1].as<const T>();
  team.for_tiles(launch.inputs[0].rows, rows_per_tile(width),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t row = begin; row < end; ++row) {
                     const T* x = launch.inputs[0].as<const T>() + row * width;
                     T* y = launch.outputs[0].as<T>() + row * width;
                     for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
                       store(load(x + i, n) + load(bias + i, n), y + i, n);
                     });
                   }
                 });
}

template <class T>
void bias_gradient(const Launch& launch, const ThreadTeam& team) {
  const Operand& dy = launch.inputs[0];
  auto* sums = launch.outputs[0].as<float>();
  team.for_tiles(dy.columns, 128, [&](int64_t begin, int64_t end) HWY_ATTR {
    if (!launch.op.accumulates()) std::fill(sums + begin, sums + end, 0.0F);
    for (int64_t row = 0; row < dy.rows; ++row) {
      const T* in = dy.as<const T>() + row * dy.columns;
      for_lanes(begin, end, [&](int64_t i, auto n) HWY_ATTR {
        store(load(sums + i, n) + load(in + i, n), sums + i, n);
      });
    }
  });
}

template <class T>
void cast(const Launch& launch, const ThreadTeam& team) {
  team.for_tiles(launch.inputs[0].size(), kTileElements, [&](int64_t begin, int64_t end) HWY_ATTR {
    copy_converted(launch.inputs[0].as<const T>() + begin, end - begin,
                   launch.outputs[0].as<float>() + begin);
  });
}

void cast_row(const float* from, int64_t count, uint16_t* to) {
  copy_converted(from, count, reinterpret_cast<Bf16*>(to));
}

const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

GRAPPE_TYPED_KERNEL(scale, inputs[0])
GRAPPE_TYPED_KERNEL(add_bias, inputs[0])
GRAPPE_TYPED_KERNEL(bias_gradient, inputs[0])
GRAPPE_TYPED_KERNEL(cast, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(add)
GRAPPE_EXPORT_KERNEL(scale)
GRAPPE_EXPORT_KERNEL(add_bias)
GRAPPE_EXPORT_KERNEL(bias_gradient)
GRAPPE_EXPORT_KERNEL(cast)

HWY_EXPORT(cast_row);
void cast_to_bf16(const float* from, int64_t count, uint16_t* to) {
  HWY_DYNAMIC_DISPATCH(cast_row)(from, count, to);
}

HWY_EXPORT(target_name);
const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace grappe::cpu
#endif
