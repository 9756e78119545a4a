// The CPU's kernels for LoRA and QLoRA, beyond the matmuls.
#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/lora.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"
#include "base/nf4.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

template <class Codes>
HWY_INLINE Floats levels_of(Codes codes) {
#if HWY_TARGET == HWY_AVX3
  return hn::TableLookupLanes(load(kNf4Levels.data()), hn::IndicesFromVec(kFloats, codes));
#else
  return hn::GatherIndex(kFloats, kNf4Levels.data(), codes);
#endif
}

template <class T>
void dequantize(const Launch& launch, const ThreadTeam& team) {
  const Operand& blocks = launch.inputs[0];
  team.for_tiles(
      blocks.size(), kTileElements / Nf4Block::kValues, [&](int64_t begin, int64_t end) HWY_ATTR {
        const hn::ScalableTag<int32_t> integers;
        const hn::Rebind<uint8_t, decltype(integers)> bytes;
        for (int64_t index = begin; index < end; ++index) {
          const Nf4Block& block = blocks.as<const Nf4Block>()[index];
          T* out = launch.outputs[0].as<T>() + index * Nf4Block::kValues;
          const Floats scale = splat(block.scale);
          for (int64_t i = 0; i < Nf4Block::kBytes; i += kLanes) {
            const auto both = hn::PromoteTo(integers, hn::LoadU(bytes, &block.codes[i]));
            store(scale * levels_of(both & hn::Set(integers, 15)), out + i);
            store(scale * levels_of(hn::ShiftRight<4>(both)), out + Nf4Block::kBytes + i);
          }
        }
      });
}

template <class T>
void block_diagonal(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.as<ops::BlockDiagonal>();
  const Operand& matrix = launch.outputs[0];
  const int64_t width = launch.inputs[0].columns;
  team.for_tiles(
      matrix.rows, rows_per_tile(matrix.columns), [&](int64_t begin, int64_t end) HWY_ATTR {
        std::fill_n(matrix.as<T>() + begin * matrix.columns, (end - begin) * matrix.columns, T{});
        for (int64_t row = begin; row < end; ++row) {
          const ops::BlockDiagonal::Source source = op.source_of(row);
          if (source.block < 0) continue;
          const T* from = launch.inputs[0].as<const T>() + source.row * width;
          T* to = matrix.as<T>() + row * matrix.columns + source.block * width;
          for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
            store(load(from + i, n) * splat(op.scale), to + i, n);
          });
        }
      });
}

void block_diagonal_backward_kernel(const Launch& launch, const ThreadTeam& team) {
  const auto& op = launch.op.forward<ops::BlockDiagonal>();
  const Operand& matrix = launch.inputs[0];
  const int64_t width = launch.outputs[0].columns;
  const bool accumulate = launch.op.accumulates();
  team.for_tiles(matrix.rows, rows_per_tile(matrix.columns),
                 [&](int64_t begin, int64_t end) HWY_ATTR {
                   for (int64_t row = begin; row < end; ++row) {
                     const ops::BlockDiagonal::Source source = op.source_of(row);
                     if (source.block < 0) continue;
                     const float* from =
                         matrix.as<const float>() + row * matrix.columns + source.block * width;
                     float* to = launch.outputs[0].as<float>() + source.row * width;
                     for_lanes(0, width, [&](int64_t i, auto n) HWY_ATTR {
                       const Floats before = accumulate ? load(to + i, n) : splat(0);
                       store(hn::MulAdd(load(from + i, n), splat(op.scale), before), to + i, n);
                     });
                   }
                 });
}

// The columns of `narrow` that `wide` has.
Range shared_columns(const Operand& narrow, const Operand& wide, int64_t first) {
  return Range{0, wide.columns}.shifted(-first).intersect({0, narrow.columns});
}

template <class T>
void add_columns(const Launch& launch, const ThreadTeam& /*team*/) {
  const Operand& narrow = launch.inputs[0];
  const Operand& wide = launch.outputs[0];
  const int64_t first = launch.op.as<ops::AddColumns>().first;
  const Range columns = shared_columns(narrow, wide, first);
  for (int64_t row = 0; row < narrow.rows; ++row) {
    for_lanes(columns.begin, columns.end, [&](int64_t i, auto n) HWY_ATTR {
      T* sum = wide.as<T>() + (row * wide.columns + first + i);
      store(load(sum, n) + load(narrow.as<const T>() + row * narrow.columns + i, n), sum, n);
    });
  }
}

template <class T>
void take_columns(const Launch& launch, const ThreadTeam& /*team*/) {
  const Operand& wide = launch.inputs[0];
  const Operand& narrow = launch.outputs[0];
  const int64_t first = launch.op.as<ops::TakeColumns>().first;
  const Range columns = shared_columns(narrow, wide, first);
  std::fill_n(narrow.as<T>(), narrow.size(), T{});
  if (columns.empty()) return;
  for (int64_t row = 0; row < narrow.rows; ++row) {
    std::copy_n(wide.as<const T>() + (row * wide.columns + first + columns.begin), columns.size(),
                narrow.as<T>() + row * narrow.columns + columns.begin);
  }
}

GRAPPE_TYPED_KERNEL(dequantize, outputs[0])
GRAPPE_TYPED_KERNEL(block_diagonal, inputs[0])
GRAPPE_TYPED_KERNEL(add_columns, inputs[0])
GRAPPE_TYPED_KERNEL(take_columns, inputs[0])

}  // namespace
}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grappe::cpu {

GRAPPE_EXPORT_KERNEL(dequantize)
GRAPPE_EXPORT_KERNEL(block_diagonal)
GRAPPE_EXPORT_KERNEL(block_diagonal_backward)
GRAPPE_EXPORT_KERNEL(add_columns)
GRAPPE_EXPORT_KERNEL(take_columns)

}  // namespace grappe::cpu
#endif
