// A counter-based random number generator: each number is a function of a key and an index.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace grappe {

// There is no state to save, and any rank can draw any part of a stream. Stored runs depend on the
// exact values, so they must never change.
class RandomStream {
 public:
  RandomStream(uint64_t seed, std::string_view name);

  RandomStream substream(uint64_t index) const { return RandomStream(bits(index)); }

  uint64_t bits(uint64_t index) const;
  // In [0, 1).
  double uniform(uint64_t index) const;
  // Writes the normal samples with indices `first`, `first + 1`, ... Their mean is 0.
  void fill_normal(uint64_t first, float deviation, std::span<float> out) const;
  // Maps `index` through a pseudorandom permutation of [0, size).
  uint64_t permute(uint64_t index, uint64_t size) const;

 private:
  explicit RandomStream(uint64_t key) : key_(key) {}

  uint64_t key_;
};

}  // namespace grappe
