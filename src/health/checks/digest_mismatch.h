// Compares digests that ranks should agree on, and finds the ranks that differ. This detects silent
// data corruption.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace grappe {

// One rank's result. All ranks of one group should have the same value.
struct Digest {
  int64_t group = 0;
  double value = 0;  // never NaN
};

struct DigestMismatch {
  std::vector<int> ranks{};  // those outvoted, and all ranks of a group with no majority
  bool is_outvoted = true;   // whether a majority outvotes every rank in `ranks`
};

// `digests` is indexed by rank. `tolerance` is relative.
DigestMismatch find_mismatch(std::span<const Digest> digests, double tolerance = 0);

}  // namespace grappe
