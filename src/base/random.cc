// Hashes each index with SplitMix64, and derives normal samples by the Box-Muller transform.
#include "base/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/hash.h"

namespace grappe {
namespace {

// SplitMix64's increment and finaliser.
constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15U;

constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
  value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
  return value ^ (value >> 31);
}

std::array<float, 2> box_muller(uint64_t bits) {
  const float above_zero = static_cast<float>((bits >> 40) + 1) * 0x1p-24F;
  const float turns = static_cast<float>(bits & 0xffffffU) * 0x1p-24F;
  const float radius = std::sqrt(-2 * std::log(above_zero));
  const float angle = 2 * std::numbers::pi_v<float> * turns;
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

}  // namespace

RandomStream::RandomStream(uint64_t seed, std::string_view name)
    : key_(scramble(scramble(seed + kGoldenGamma) ^ hash_of(name))) {}

uint64_t RandomStream::bits(uint64_t index) const {
  return scramble(key_ ^ scramble((index + 1) * kGoldenGamma));
}

double RandomStream::uniform(uint64_t index) const {
  return static_cast<double>(bits(index) >> 11) * 0x1p-53;
}

void RandomStream::fill_normal(uint64_t first, float deviation, std::span<float> out) const {
  std::array<float, 2> pair{};
  for (size_t i = 0; i < out.size(); ++i) {
    const uint64_t index = first + i;
    if (i == 0 || index % 2 == 0) pair = box_muller(bits(index / 2));
    out[i] = deviation * pair[index % 2];
  }
}

// A Feistel network permutes the range up to the next power of four. A result outside [0, size) is
// permuted again (cycle walking).
uint64_t RandomStream::permute(uint64_t index, uint64_t size) const {
  constexpr uint64_t kRounds = 8;
  const int half_bits = std::max(2, (static_cast<int>(std::bit_width(size - 1)) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= bits(right * kRounds + round) & mask;
      std::swap(left, right);
    }
    index = (left << half_bits) | right;
  } while (index >= size);
  return index;
}

}  // namespace grappe
