#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace grappe {

// What one rank found. Those of one group should have found the same.
struct Digest {
  int64_t group = 0;
  double value = 0;  // never NaN
};

struct DigestMismatch {
  std::vector<int> ranks{};  // the outvoted, and all of a group that has no majority
  bool is_outvoted = true;   // all of them
};

// `testimonies` are by rank. `tolerance` is relative.
DigestMismatch find_mismatch(std::span<const Digest> digests, double tolerance = 0);

}  // namespace grappe
