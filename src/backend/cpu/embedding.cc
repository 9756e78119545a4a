// The embedding look-up and its gradient on the CPU. An id outside this rank's part of the
// vocabulary gives a row of zeros.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/embedding.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void embedding(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.forward<ops::Embedding>();
  const auto* ids = launch.inputs[0].as<const int32_t>();
  const Operand& table = launch.inputs[1];
  const Operand& x = launch.outputs[0];
  const int64_t width = x.columns;
  team.for_tiles(x.rows, rows_per_tile(width), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t token = begin; token < end; ++token) {
      const int64_t row = ids[token] - op.first_id;
      T* out = x.as<T>() + token * width;
      if (row >= 0 && row < table.rows) {
        std::copy_n(table.as<const T>() + row * width, width, out);
      } else {
        std::fill_n(out, width, T{});
      }
    }
  });
}

// Threads divide the columns, so each element is summed in the order of the tokens.
template <class T>
void embedding_backward(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.forward<ops::Embedding>();
  const Operand& dx = launch.inputs[0];
  const auto* ids = launch.inputs[1].as<const int32_t>();
  const Operand& dtable = launch.outputs[0];
  const int64_t width = dx.columns;
  if (!launch.op.accumulates()) zero(launch, team);
  team.for_tiles(width, 128, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t token = 0; token < dx.rows; ++token) {
      const int64_t row = ids[token] - op.first_id;
      if (row < 0 || row >= dtable.rows || ids[token] == op.padding_id) continue;
      const T* in = dx.as<const T>() + token * width;
      float* out = dtable.as<float>() + row * width;
      for_lanes(begin, end, [&](int64_t i, auto n) HWY_ATTR {
        store(load(out + i, n) + load(in + i, n), out + i, n);
      });
    }
  });
}

GRAPPE_TYPED_KERNEL(embedding, inputs[1])
GRAPPE_TYPED_KERNEL(embedding_backward, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(embedding)
GRAPPE_EXPORT_KERNEL(embedding_backward)

}  // namespace grappe::cpu
#endif
