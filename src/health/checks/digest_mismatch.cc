// Takes a majority vote in each group, by comparing every value with the median.
#include "health/checks/digest_mismatch.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace grappe {

DigestMismatch find_mismatch(std::span<const Digest> digests, double tolerance) {
  std::map<int64_t, std::vector<std::pair<double, int>>> groups;
  for (int rank = 0; rank < std::ssize(digests); ++rank)
    groups[digests[rank].group].emplace_back(digests[rank].value, rank);

  DigestMismatch mismatch;
  for (auto& [key, group] : groups) {
    std::ranges::sort(group);
    const double median = group[group.size() / 2].first;  // a majority would include it
    const auto agrees = [&](const std::pair<double, int>& entry) {
      return std::abs(entry.first - median) <= tolerance * std::abs(median);
    };
    const bool has_majority = 2 * std::ranges::count_if(group, agrees) > std::ssize(group);
    mismatch.is_outvoted &= has_majority;
    for (const auto& entry : group) {
      if (!has_majority || !agrees(entry)) mismatch.ranks.push_back(entry.second);
    }
  }
  std::ranges::sort(mismatch.ranks);
  return mismatch;
}

}  // namespace grappe
