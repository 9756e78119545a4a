// A lane is member `lane % 4` of group `lane / 4`. A word holds two neighbouring elements.
#include "cuda/doubles/ptx.h"

#include "cuda/doubles/runtime.h"

// Under the sanitizers, these loops over the lanes' words would take most of the tests' time.
#define GRAPPE_UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace grappe::cuda::ptx {
namespace {

constexpr size_t kWords = std::tuple_size_v<emulator::LaneWords>;

size_t own_lane() { return emulator::indices().thread.x % 32; }

// Word i of a lane is that of matrix i.
GRAPPE_UNCHECKED uint32_t matrix_word(const uint32_t* rows, size_t lane, bool transposes) {
  const size_t group = lane / 4;
  const size_t member = lane % 4;
  if (!transposes) return rows[group * kWords + member];
  const uint32_t* words = rows + 2 * member * kWords + group / 2;
  const uint32_t shift = 16 * (group % 2);
  return (words[0] >> shift & 0xffffU) | words[kWords] >> shift << 16U;
}

// Of a row of a and a column of b. The four members of a group hold their terms.
GRAPPE_UNCHECKED float dot(const uint32_t* a, const uint32_t* b) {
  float sum = 0;
  for (size_t at = 0; at < 4 * kWords; at += kWords) {
    for (size_t half = 0; half < 2; ++half) {
      const uint32_t left = a[at + 2 * half];
      const uint32_t right = b[at + half];
      sum += __builtin_bit_cast(float, left << 16U) * __builtin_bit_cast(float, right << 16U) +
             __builtin_bit_cast(float, left & 0xffff0000U) *
                 __builtin_bit_cast(float, right & 0xffff0000U);
    }
  }
  return sum;
}

}  // namespace

uint4 load_matrices(const void* row, bool transposes) {
  if (reinterpret_cast<uintptr_t>(row) % sizeof(uint4) != 0)
    emulator::break_rule("a matrix's row is not on 16 bytes");
  const uint4 own = *static_cast<const uint4*>(row);
  const emulator::LaneWords* rows = emulator::exchange_in_warp({own.x, own.y, own.z, own.w});
  const auto word = [&, lane = own_lane()](size_t matrix) {
    return matrix_word(rows[8 * matrix].data(), lane, transposes);
  };
  return {word(0), word(1), word(2), word(3)};
}

uint32_t transposed(uint32_t pair) {
  const emulator::LaneWords* words = emulator::exchange_in_warp({pair});
  const size_t column = own_lane() / 4;
  const auto element = [&](size_t row) {
    return words[4 * row + column / 2][0] >> 16 * (column % 2) & 0xffffU;
  };
  return element(2 * (own_lane() % 4)) | element(2 * (own_lane() % 4) + 1) << 16U;
}

void multiply_add(float* c, uint4 a, uint32_t b_low, uint32_t b_high) {
  const uint32_t* words = emulator::exchange_in_warp({a.x, a.y, a.z, a.w, b_low, b_high})->data();
  const size_t lane = own_lane();
  for (size_t i = 0; i < 4; ++i) {
    const size_t column = 2 * (lane % 4) + i % 2;
    c[i] += dot(words + lane / 4 * 4 * kWords + i / 2, words + 4 * column * kWords + 4);
  }
}

}  // namespace grappe::cuda::ptx
