// Matmuls of tiles that are in the cache: the inner loops of the CPU's matmuls and attention.
// Highway includes this file once for each instruction set.
#if defined(GRAPPE_TILE_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPPE_TILE_MATMUL_INL_H_
#undef GRAPPE_TILE_MATMUL_INL_H_
#else
#define GRAPPE_TILE_MATMUL_INL_H_
#endif

#include <cstdint>

#include "backend/cpu/lookahead.h"
#include "backend/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace grappe::cpu::HWY_NAMESPACE {

// A block of kBlockRows by kPanel sums fills the registers: 16 with AVX2, otherwise 32.
// Wide blocks need the fewest loads.
constexpr int kBlockRows = 6;
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kPanel = kPanelVectors * kLanes;

// The left operand is read one word at a time, so it may have either orientation. With AMX its
// words must be consecutive.
struct Strided {
  const float* data;
  int64_t row_stride;
  int64_t word_stride;

  static Strided of(Tile tile) { return {tile.data, tile.stride, 1}; }
  Strided transposed() const { return {data, word_stride, row_stride}; }
  Strided from(int64_t row, int64_t word) const {
    return {data + row * row_stride + word * word_stride, row_stride, word_stride};
  }
};

// c [rows, columns] = a [rows, words] b [words, columns], plus the old c if `accumulate` is set.
// The rows of b and c are read and written in whole vectors. With AMX, a is read in whole tiles.
struct TileMatmul {
  Strided a;
  Tile b;
  Tile c;
  int64_t rows;
  int64_t columns;
  int64_t words;
  bool accumulate = false;
};

// Meanwhile prefetches what `lookahead` covers.
template <class Words>
void multiply_tiles(const TileMatmul& matmul, Lookahead& lookahead);
#if HWY_TARGET == HWY_AVX3
template <>
void multiply_tiles<AmxWords>(const TileMatmul& matmul, Lookahead& lookahead);
#endif

}  // namespace grappe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
