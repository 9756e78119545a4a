// The formats in which the CPU's matmuls read their operands, and the copies into them. Highway
// includes this file once for each instruction set.
#if defined(GRAPPE_PACKING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPPE_PACKING_INL_H_
#undef GRAPPE_PACKING_INL_H_
#else
#define GRAPPE_PACKING_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "backend/cpu/amx_tiles.h"
#include "backend/cpu/simd-inl.h"
#include "base/range.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

// A word is the 32 bits that one lane multiplies at once. It holds kTerms terms of a sum, and is
// stored as a float whatever it holds. A sum is padded with zeros to a multiple of kTermUnit terms.
// A thread holds a Registers while it multiplies.

struct Fp32Words {
  static constexpr int64_t kTerms = 1;
  static constexpr int64_t kTermUnit = 1;
  static constexpr bool kUsesAmx = false;
  struct Registers {};

  // Consecutive terms of one row. Those from `count` on are zero.
  template <class T>
  static HWY_INLINE Floats load_terms(const T* from, int64_t count) {
    return count >= kLanes ? load(from) : load(from, count);
  }
  // Joins one term of each vector.
  static HWY_INLINE Floats join(Floats first, Floats /*second*/) { return first; }
  template <class T>
  static HWY_INLINE Floats load_joined(const T* first, const T* /*second*/) {
    return load(first);
  }

  // sum += a b, in place. With the intrinsic, GCC moves sums between registers until they spill.
  static HWY_INLINE void multiply_add(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    sum = hn::MulAdd(a, b, sum);
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
// For processors with AVX512-BF16, which multiply two terms in the time of one fp32 term.
struct Bf16PairWords {
  static constexpr int64_t kTerms = 2;
  static constexpr int64_t kTermUnit = 2;
  static constexpr bool kUsesAmx = false;
  struct Registers {};

  static HWY_INLINE Floats load_terms(const Bf16* from, int64_t count) {
    const hn::ScalableTag<uint16_t> halves;
    const auto* bits = reinterpret_cast<const uint16_t*>(from);
    if (count >= 2 * kLanes) return hn::BitCast(kFloats, hn::LoadU(halves, bits));
    return hn::BitCast(kFloats, hn::MaskedLoad(hn::FirstN(halves, count), halves, bits));
  }
  // Rounds to the nearest, with ties away from zero.
  static HWY_INLINE Floats join(Floats first, Floats second) {
    const auto low = hn::BitCast(kWords, first) + hn::Set(kWords, 0x8000);
    const auto high = hn::BitCast(kWords, second) + hn::Set(kWords, 0x8000);
    const __m512i upper_halves = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
    return Floats{_mm512_castsi512_ps(
        _mm512_mask_shuffle_epi8(high.raw, 0x3333'3333'3333'3333, low.raw, upper_halves))};
  }
  static HWY_INLINE Floats load_joined(const Bf16* first, const Bf16* second) {
    const hn::Rebind<uint16_t, decltype(kWords)> halves;
    const auto low = hn::PromoteTo(kWords, hn::LoadU(halves, &first->bits));
    return hn::Or(hn::BitCast(kFloats, low), load(second));
  }
  static HWY_INLINE void multiply_add(Floats a, Floats b, Floats& sum) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

// For processors with AMX, which multiply squares of 16 by 16 pairs.
struct AmxWords : Bf16PairWords {
  static constexpr int64_t kTermUnit = kTerms * amx::kSide;
  static constexpr bool kUsesAmx = true;
  using Registers = amx::ConfiguredTiles;
};
#else
using Bf16PairWords = Fp32Words;
using AmxWords = Fp32Words;
#endif

template <class Words>
constexpr int64_t words_for(int64_t terms) {
  return round_up(terms, Words::kTermUnit) / Words::kTerms;
}

// Row-major words.
struct Tile {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  Tile from(int64_t first_row, int64_t first_column) const {
    return {row(first_row) + first_column, stride};
  }
};

// The copies below write whole vectors, padded with zeros.

// For terms that lie along a row.
template <class Words, class T>
HWY_INLINE void pack_along(const T* from, int64_t terms, float* to) {
  for (int64_t term = 0; term < terms; term += kLanes * Words::kTerms, to += kLanes)
    store(Words::load_terms(from + term, terms - term), to);
}

// For terms that lie down the columns: one row of words from two rows, or from `first` alone if a
// word has one term. A null row is zero.
template <class Words, class T>
HWY_INLINE void pack_down(const T* first, const T* second, int64_t columns, float* to) {
  int64_t done = 0;
  if (first != nullptr && second != nullptr) {
    for (; done + kLanes <= columns; done += kLanes)
      store(Words::load_joined(first + done, second + done), to + done);
  }
  for_lanes(done, columns, [=](int64_t i, auto n) HWY_ATTR {
    store(Words::join(first == nullptr ? splat(0) : load(first + i, n),
                      Words::kTerms == 1 || second == nullptr ? splat(0) : load(second + i, n)),
          to + i);
  });
}

// Calls write(i, column i) for each column of the square whose rows are read(0), read(1) and so on.
template <class Read, class Write>
HWY_INLINE void transpose_square(const Read& read, const Write& write) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members lack this target's attributes
  Floats rows[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = read(i);
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kFloats, rows[2 * i + 1], rows[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(kFloats, rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
#endif
  // NOLINTEND(modernize-avoid-c-arrays)
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) write(i, rows[i]);
}

// Up to kLanes rows become the columns of to [words, kLanes]. A null row is zero.
template <class Words, class T>
HWY_NOINLINE void pack_transposed(const T* const* rows, int64_t terms, Tile to) {
  constexpr int64_t kSquareTerms = kLanes * Words::kTerms;
  int64_t term = 0;
  if (rows[kLanes - 1] != nullptr) {
    for (; term + kSquareTerms <= terms; term += kSquareTerms, to = to.from(kLanes, 0)) {
      transpose_square([=](int i)
                           HWY_ATTR { return Words::load_terms(rows[i] + term, kSquareTerms); },
                       [=](int i, Floats column) HWY_ATTR { store(column, to.row(i)); });
    }
  }
  for (; term < terms; term += kSquareTerms, to = to.from(kLanes, 0)) {
    alignas(64) std::array<float, kLanes * kLanes> padded{};
    for (int64_t i = 0; i < kLanes && rows[i] != nullptr; ++i)
      store(Words::load_terms(rows[i] + term, terms - term), &padded[i * kLanes]);
    transpose_square([&](int i) HWY_ATTR { return load(&padded[i * kLanes]); },
                     [&](int i, Floats column) HWY_ATTR {
                       if (i < words_for<Words>(terms - term)) store(column, to.row(i));
                     });
  }
}

#if HWY_TARGET == HWY_AVX3
// For AMX's left operand, if its terms lie down the columns: up to 32 columns of 32 rows become the
// rows of to [32, 16]. A null row is zero.
HWY_MAYBE_UNUSED static HWY_NOINLINE void pack_down_transposed(const Bf16* const* rows,
                                                               Range columns, Tile to) {
  const hn::ScalableTag<uint16_t> halves;
  const auto pack = [&](const auto& row) HWY_ATTR __attribute__((always_inline)) {
    // Each interleaving takes four of every eight columns.
    transpose_square(
        [&](int i) HWY_ATTR {
          return hn::BitCast(kFloats, hn::InterleaveLower(halves, row(2 * i), row(2 * i + 1)));
        },
        [&](int i, Floats words) HWY_ATTR { store(words, to.row(i / 4 * 8 + i % 4)); });
    transpose_square(
        [&](int i) HWY_ATTR {
          return hn::BitCast(kFloats, hn::InterleaveUpper(halves, row(2 * i), row(2 * i + 1)));
        },
        [&](int i, Floats words) HWY_ATTR { store(words, to.row(i / 4 * 8 + 4 + i % 4)); });
  };
  if (columns.size() >= 2 * kLanes && rows[2 * kLanes - 1] != nullptr) {
    pack([&](int i) HWY_ATTR { return hn::LoadU(halves, &rows[i][columns.begin].bits); });
    return;
  }
  pack([&](int i) HWY_ATTR {
    if (rows[i] == nullptr) return hn::Zero(halves);
    return hn::BitCast(halves, AmxWords::load_terms(rows[i] + columns.begin, columns.size()));
  });
}
#endif

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
