// Rotary position embedding (RoPE) of the queries and keys on the CPU.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/rope.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// Serves rope_backward too, which rotates the other way.
template <class T>
void rope(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.forward<ops::Rope>();
  const Heads heads = op.heads;
  const int64_t width = heads.qkv_columns();
  const int64_t half = launch.inputs[1].columns / 2;
  const int32_t* positions = launch.positions();
  const float direction = launch.op.is<ops::Rope>() ? 1 : -1;
  team.for_tiles(
      launch.inputs[0].rows, rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t position = positions != nullptr ? positions[row] : row % op.seq_len;
          const float* angles = launch.inputs[1].as<const float>() + position * 2 * half;
          const T* x = launch.inputs[0].as<const T>() + row * width;
          T* y = launch.outputs[0].as<T>() + row * width;
          for (int head = 0; head < heads.query + heads.key_value;
               ++head, x += heads.size, y += heads.size) {
            for_lanes(0, half, [&](int64_t i, auto n) HWY_ATTR {
              const Floats cosine = load(angles + i, n);
              const Floats sine = load(angles + half + i, n) * splat(direction);
              const Floats low = load(x + i, n);
              const Floats high = load(x + half + i, n);
              store(hn::NegMulAdd(high, sine, low * cosine), y + i, n);
              store(hn::MulAdd(low, sine, high * cosine), y + half + i, n);
            });
            if (x != y) std::copy(x + 2 * half, x + heads.size, y + 2 * half);
          }
          if (x != y) std::copy_n(x, heads.key_columns(), y);
        }
      });
}

GRAPPE_TYPED_KERNEL(rope, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(rope)

}  // namespace grappe::cpu
#endif
