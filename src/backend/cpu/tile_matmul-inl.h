// Matmuls of tiles that are already in cache, where a library call would spend as long on packing
// its operands as on multiplying them. Highway includes this file once for each instruction set.
#if defined(GRAPPE_TILE_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPPE_TILE_MATMUL_INL_H_
#undef GRAPPE_TILE_MATMUL_INL_H_
#else
#define GRAPPE_TILE_MATMUL_INL_H_
#endif

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

// A block of kBlockRows by kPanel sums fills the registers: 16 with AVX2, otherwise 32.
// Wide blocks need the fewest loads.
constexpr int kBlockRows = 6;
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanel = kPanelVectors * kLanes;

// Row-major floats.
struct Tile {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  Tile from(int64_t first_row, int64_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
};

// sum += a b, in place. With the intrinsic, GCC moves sums between registers until they spill.
HWY_INLINE void multiply_add(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// A block of a matmul's result, held in registers.
template <int kRows, int kVectors>
class BlockSums {
 public:
  // Prefetches the block of c that the sums will be written to.
  HWY_INLINE explicit BlockSums(Tile c) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      sums_[i] = splat(0);
      if (i % kVectors * kLanes % 16 == 0) __builtin_prefetch(address(c, i));
    }
  }

  // Adds a column of a times a row of b.
  HWY_INLINE void add_term(const float* a, int64_t a_stride, const float* b) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i)
      multiply_add(splat(a[i / kVectors * a_stride]), load(b + i % kVectors * kLanes), sums_[i]);
  }

  HWY_INLINE void write(bool accumulate, Tile c) const {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i)
      store(accumulate ? load(address(c, i)) + sums_[i] : sums_[i], address(c, i));
  }

 private:
  static constexpr int kCount = kRows * kVectors;
  static HWY_INLINE float* address(Tile c, int i) {
    return c.row(i / kVectors) + i % kVectors * kLanes;
  }

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members lack this target's attributes
  Floats sums_[kCount];
};

template <int kRows>
HWY_INLINE void multiply_block(Tile a, Tile b, int64_t depth, bool accumulate, Tile c) {
  BlockSums<kRows, kPanelVectors> sums(c);
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) sums.add_term(a.data + k, a.stride, b.row(k));
  sums.write(accumulate, c);
}

// c [rows, kPanel] = a [rows, depth] b [depth, kPanel], plus the old c where `accumulate` is set.
inline HWY_NOINLINE void multiply_panel(Tile a, Tile b, int64_t rows, int64_t depth,
                                        bool accumulate, Tile c) {
  int64_t row = 0;
  // Two blocks of four rows keep the multipliers busier than one of six and one of two.
  for (; rows - row >= kBlockRows && rows - row != 8; row += kBlockRows) {
    multiply_block<kBlockRows>(a.from(row, 0), b, depth, accumulate, c.from(row, 0));
  }
  for (; rows - row >= 4; row += 4)
    multiply_block<4>(a.from(row, 0), b, depth, accumulate, c.from(row, 0));
  for (; row < rows; ++row) multiply_block<1>(a.from(row, 0), b, depth, accumulate, c.from(row, 0));
}

#if HWY_TARGET != HWY_SCALAR
// Four elements from each of rows 0, 4, 8 and so on.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const T* from, int64_t stride) {
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(Tag()));
  if constexpr (kWidth > 4) {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, from + kWidth / 2 * stride, stride),
                       load_fours(half, from, stride));
  } else if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(tag, from);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<T, Tag>(), from));
  }
}
#endif

// to [columns, rows] = the transpose of from [rows, columns].
template <class T>
void transpose(const T* from, int64_t stride, int64_t rows, int64_t columns, Tile to) {
  int64_t done_rows = 0;
  int64_t done_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<double> pairs;
  done_rows = rows / kLanes * kLanes;
  done_columns = columns / 4 * 4;
  for (int64_t r = 0; r < done_rows; r += kLanes) {
    for (int64_t c = 0; c < done_columns; c += 4) {
      const auto in = [&](int i) HWY_ATTR __attribute__((always_inline)) {
        return load_fours(kFloats, from + (r + i) * stride + c, stride);
      };
      const auto out = [&](int i, auto v)
                           HWY_ATTR { store(hn::BitCast(kFloats, v), to.row(c + i) + r); };
      const auto top_left = hn::BitCast(pairs, hn::InterleaveLower(kFloats, in(0), in(1)));
      const auto top_right = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, in(0), in(1)));
      const auto bottom_left = hn::BitCast(pairs, hn::InterleaveLower(kFloats, in(2), in(3)));
      const auto bottom_right = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, in(2), in(3)));
      out(0, hn::InterleaveLower(pairs, top_left, bottom_left));
      out(1, hn::InterleaveUpper(pairs, top_left, bottom_left));
      out(2, hn::InterleaveLower(pairs, top_right, bottom_right));
      out(3, hn::InterleaveUpper(pairs, top_right, bottom_right));
    }
  }
#endif
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < done_rows ? done_columns : 0; c < columns; ++c)
      to.row(c)[r] = to_float(from[r * stride + c]);
  }
}

inline void transpose(Tile from, int64_t rows, int64_t columns, Tile to) {
  transpose(from.data, from.stride, rows, columns, to);
}

// Copies rows that are `stride` apart, scaled and converted.
template <class From, class To>
HWY_INLINE void copy_rows(const From* from, int64_t from_stride, int64_t rows, int64_t columns,
                          float scale, To* to, int64_t to_stride) {
  for (int64_t r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    for_lanes(0, columns, [=](int64_t i, auto n) HWY_ATTR {
      store(load(from + i, n) * splat(scale), to + i, n);
    });
  }
}

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
