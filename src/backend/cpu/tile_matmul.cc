// Cuts a matmul of tiles into blocks whose sums stay in registers.
#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/tile_matmul.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/tile_matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {
namespace {

// Walks along a block's rows of a, and down b.
class Cursor {
 public:
  HWY_INLINE Cursor(Strided a, Tile b)
      : top_(reinterpret_cast<const std::byte*>(a.data)),
        bottom_(reinterpret_cast<const std::byte*>(a.data + 3 * a.row_stride)),
        row_bytes_(4 * a.row_stride),
        two_rows_bytes_(2 * row_bytes_),
        word_bytes_(4 * a.word_stride),
        b_(b) {}

  HWY_INLINE float a(int row) const {
    return *reinterpret_cast<const float*>((row < 3 ? top_ : bottom_) +
                                           (row % 3 == 2 ? two_rows_bytes_ : row % 3 * row_bytes_));
  }
  HWY_INLINE const float* b() const { return b_.data; }

  HWY_INLINE void advance() {
    top_ += word_bytes_;
    bottom_ += word_bytes_;
    b_.data += b_.stride;
    // Keeps GCC from giving each address of the unrolled loop its own register, and spilling them.
    asm("" : "+r"(top_), "+r"(bottom_), "+r"(row_bytes_), "+r"(two_rows_bytes_), "+r"(b_.data));
  }

 private:
  const std::byte* top_;     // rows 0 to 2
  const std::byte* bottom_;  // rows 3 to 5
  int64_t row_bytes_;
  int64_t two_rows_bytes_;
  int64_t word_bytes_;
  Tile b_;
};

// A block of a matmul's result, held in registers.
template <class Words, int kRows, int kVectors>
class BlockSums {
 public:
  HWY_INLINE BlockSums() {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) sums_[i] = splat(0);
  }

  // Adds a column of a times a row of b.
  HWY_INLINE void add(const Cursor& at) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      Words::multiply_add(splat(at.a(i / kVectors)), load(at.b() + i % kVectors * kLanes),
                          sums_[i]);
    }
  }

  HWY_INLINE void write(bool accumulate, Tile c) {
    if (accumulate) {
#pragma GCC unroll 24
      for (int i = 0; i < kCount; ++i) store(load(address(c, i)) + sums_[i], address(c, i));
    } else {
#pragma GCC unroll 24
      for (int i = 0; i < kCount; ++i) store(sums_[i], address(c, i));
    }
  }

 private:
  static constexpr int kCount = kRows * kVectors;
  static HWY_INLINE float* address(Tile c, int i) {
    return c.row(i / kVectors) + i % kVectors * kLanes;
  }

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array's members lack this target's attributes
  Floats sums_[kCount];
};

// Multiplies the blocks of `rows` in the panel that begins at `column`.
template <class Words, int kRows, int kVectors>
HWY_NOINLINE void multiply_blocks(const TileMatmul& matmul, Range rows, int64_t column,
                                  Lookahead& lookahead) {
  constexpr uint64_t kLines = ceil_div(kVectors * kLanes, 16);  // in a row of the block
  for (int64_t row = rows.begin; row < rows.end; row += kRows) {
    BlockSums<Words, kRows, kVectors> sums;
    Cursor at(matmul.a.from(row, 0), matmul.b.from(0, column));
    const Tile c = matmul.c.from(row, column);
    const auto add_words = [&](int64_t count) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < count; ++i, at.advance()) sums.add(at);
    };
    int64_t words = matmul.words;
    // Prefetches are spread out, since a burst of them would hold up the loads of b.
    for (uint64_t i = 0; words >= 8; words -= 8, ++i) {
      if (i < kRows * kLines) __builtin_prefetch(c.row(i / kLines) + i % kLines * 16, 0, 2);
      lookahead.fetch_lines();
      add_words(8);
    }
    for (; words > 0; --words) add_words(1);
    sums.write(matmul.accumulate, c);
  }
}

template <class Words, int kVectors>
HWY_INLINE void multiply_panel(const TileMatmul& matmul, int64_t column, Lookahead& lookahead) {
  const int64_t rows = matmul.rows;
  int64_t done = rows / kBlockRows * kBlockRows;
  // Two blocks of four rows keep the multipliers busier than one of six and one of two.
  if (done > 0 && (rows - done == 2 || rows - done == 3)) done -= kBlockRows;
  if (done > 0) multiply_blocks<Words, kBlockRows, kVectors>(matmul, {0, done}, column, lookahead);
  const int64_t in_fours = done + (rows - done) / 4 * 4;
  if (done < in_fours)
    multiply_blocks<Words, 4, kVectors>(matmul, {done, in_fours}, column, lookahead);
  if (in_fours < rows)
    multiply_blocks<Words, 1, kVectors>(matmul, {in_fours, rows}, column, lookahead);
}

#if HWY_TARGET == HWY_AVX3
// The block of kRows by kColumns AMX tiles, each 1 or 2, that begins at `row` and `column`.
template <int kRows, int kColumns>
HWY_INLINE void multiply_amx_block(const TileMatmul& matmul, int64_t row, int64_t column, Tile c) {
  const auto for_each_tile = [&](const auto& body) HWY_ATTR __attribute__((always_inline)) {
    body(std::integral_constant<int, 0>(), c.data);
    if constexpr (kColumns > 1) body(std::integral_constant<int, 1>(), c.data + amx::kSide);
    if constexpr (kRows > 1) body(std::integral_constant<int, 2>(), c.row(amx::kSide));
    if constexpr (kRows > 1 && kColumns > 1)
      body(std::integral_constant<int, 3>(), c.row(amx::kSide) + amx::kSide);
  };
  if (matmul.accumulate) {
    for_each_tile([&](auto tile, float* sums) HWY_ATTR { amx::load<tile>(sums, c.stride); });
  } else {
    for_each_tile([](auto tile, float* /*sums*/) HWY_ATTR { amx::zero<tile>(); });
  }
  const int64_t a_stride = matmul.a.row_stride;
  const int64_t words = matmul.words;
  const float* a = matmul.a.data + row * a_stride;
  Tile b = matmul.b.from(0, column);
  for (int64_t word = 0; word < words; word += amx::kSide, b = b.from(amx::kSide, 0)) {
    amx::load<4>(a + word, a_stride);
    amx::load<6>(b.data, b.stride);
    amx::multiply_add<0, 4, 6>();
    if constexpr (kColumns > 1) {
      amx::load<7>(b.data + amx::kSide, b.stride);
      amx::multiply_add<1, 4, 7>();
    }
    if constexpr (kRows > 1) {
      amx::load<5>(a + amx::kSide * a_stride + word, a_stride);
      amx::multiply_add<2, 5, 6>();
      if constexpr (kColumns > 1) amx::multiply_add<3, 5, 7>();
    }
  }
  for_each_tile([&](auto tile, float* sums) HWY_ATTR { amx::store<tile>(sums, c.stride); });
}

// For columns of kColumns tiles.
template <int kColumns>
HWY_INLINE void multiply_amx_panel(const TileMatmul& matmul, int64_t column, Lookahead& lookahead) {
  constexpr int64_t kWidth = kColumns * amx::kSide;
  const Tile c = matmul.c.from(0, column);
  int64_t row = 0;
  for (; row + 2 * amx::kSide <= matmul.rows; row += 2 * amx::kSide) {
    multiply_amx_block<2, kColumns>(matmul, row, column, c.from(row, 0));
    for (int i = 0; i < 4; ++i) lookahead.fetch_lines();
  }
  // Other threads may be adding to the rows past the last, so the rest goes through a copy.
  for (; row < matmul.rows; row += amx::kSide) {
    alignas(64) std::array<float, amx::kSide * kWidth> room{};
    const Tile copy{room.data(), kWidth};
    const int64_t rows = std::min(amx::kSide, matmul.rows - row);
    for (int64_t i = 0; i < rows; ++i) copy_converted(c.row(row + i), kWidth, copy.row(i));
    multiply_amx_block<1, kColumns>(matmul, row, column, copy);
    for (int64_t i = 0; i < rows; ++i) copy_converted(copy.row(i), kWidth, c.row(row + i));
  }
}
#endif

}  // namespace

template <class Words>
void multiply_tiles(const TileMatmul& matmul, Lookahead& lookahead) {
  for (int64_t column = 0; column < matmul.columns; column += kPanel) {
    const int64_t vectors = ceil_div(std::min(kPanel, matmul.columns - column), kLanes);
    if (vectors == kPanelVectors) {
      multiply_panel<Words, kPanelVectors>(matmul, column, lookahead);
    } else if (vectors == 1) {
      multiply_panel<Words, 1>(matmul, column, lookahead);
    } else if (vectors == 2) {
      multiply_panel<Words, 2>(matmul, column, lookahead);
    } else if constexpr (kPanelVectors > 3) {
      multiply_panel<Words, 3>(matmul, column, lookahead);
    }
  }
}

template void multiply_tiles<Fp32Words>(const TileMatmul&, Lookahead&);
#if HWY_TARGET == HWY_AVX3
template void multiply_tiles<Bf16PairWords>(const TileMatmul&, Lookahead&);

template <>
void multiply_tiles<AmxWords>(const TileMatmul& matmul, Lookahead& lookahead) {
  int64_t column = 0;
  for (; column + amx::kSide < matmul.columns; column += 2 * amx::kSide)
    multiply_amx_panel<2>(matmul, column, lookahead);
  if (column < matmul.columns) multiply_amx_panel<1>(matmul, column, lookahead);
}
#endif

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
