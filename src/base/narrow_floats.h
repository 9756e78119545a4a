// The narrow formats of AdamW's moments, with stochastic rounding. Each value is rounded on its
// own, with no scale that a block shares, so the result cannot depend on how a tensor is sharded.
//
// encode() takes 16 random bits, and rounds away from zero with the probability that makes the
// result unbiased. Rounding to nearest would lose the small change that each step makes.
#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"

namespace grappe {

constexpr uint32_t kToNearest = 0x8000;  // in place of the random bits

struct StochasticBf16 {
  using Bits = uint16_t;
  static constexpr float decode(Bits bits) { return bf16_to_float(bits); }
  static constexpr Bits encode(float value, uint32_t random) {
    return static_cast<Bits>((std::bit_cast<uint32_t>(value) + random) >> 16);
  }
};

// Magnitudes with two bits of mantissa, up to just below 2^kLimitExponent, where they saturate. The
// code 0 is zero.
template <int32_t kLargestCode, int32_t kLimitExponent>
struct ByteMagnitude {
  static constexpr int32_t kOffset = 4 * (127 + kLimitExponent) - 1 - kLargestCode;

  static constexpr uint32_t float_bits(int32_t code) {
    return code == 0 ? 0 : static_cast<uint32_t>(code + kOffset) << 21;
  }
  static constexpr int32_t code_of(float value, uint32_t random, int32_t least) {
    const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
    const int32_t code = static_cast<int32_t>((magnitude + (random << 5)) >> 21) - kOffset;
    if (code < least) return least;
    return code > kLargestCode ? kLargestCode : code;
  }
};

// For the first moment: a sign, and magnitudes from 1.2e-9 to 3.5.
struct E5m2 {
  using Bits = uint8_t;
  using Magnitude = ByteMagnitude<127, 2>;
  static constexpr float decode(Bits bits) {
    return std::bit_cast<float>(((bits & 0x80U) << 24) | Magnitude::float_bits(bits & 0x7f));
  }
  static constexpr Bits encode(float value, uint32_t random) {
    const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 24) & 0x80U;
    return static_cast<Bits>(sign | static_cast<uint32_t>(Magnitude::code_of(value, random, 0)));
  }
};

// For the second moment: the squares of about that range. A positive value never becomes zero,
// since the update divides by its root.
struct Ue6m2 {
  using Bits = uint8_t;
  using Magnitude = ByteMagnitude<255, 4>;
  static constexpr float decode(Bits bits) {
    return std::bit_cast<float>(Magnitude::float_bits(bits));
  }
  static constexpr Bits encode(float value, uint32_t random) {
    return static_cast<Bits>(Magnitude::code_of(value, random, value > 0 ? 1 : 0));
  }
};

// 32 random bits for one element of a stream: MurmurHash3's finaliser, which vectorises well.
constexpr uint32_t rounding_bits(uint32_t key, uint32_t index) {
  uint32_t bits = index * 0x9e3779b9U + key;
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16);
}

}  // namespace grappe
