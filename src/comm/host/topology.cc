// A member of a circulant graph has at most twice the logarithm of the group's size in peers.
#include "comm/host/topology.h"

#include <set>

namespace grappe {

bool is_full_mesh(const ProcessGroupInfo& group) {
  constexpr size_t kMaxMeshMembers = 8;
  return group.peers.empty() && (group.ranks.size() <= kMaxMeshMembers || group.has_all_to_all);
}

std::vector<int> circulant_distances(int members) {
  std::vector distances = {members};
  while (distances.back() > 1) distances.push_back((distances.back() + 1) / 2);
  return distances;
}

std::vector<int> peers_of(const ProcessGroupInfo& group) {
  const auto members = static_cast<int>(group.ranks.size());
  std::set peers(group.peers.begin(), group.peers.end());
  if (is_full_mesh(group)) {
    for (int member = 0; member < members; ++member) peers.insert(member);
  } else if (peers.empty()) {
    for (const int distance : circulant_distances(members))
      peers.insert(
          {(group.index + distance) % members, (group.index + members - distance) % members});
  }
  peers.erase(group.index);
  return {peers.begin(), peers.end()};
}

}  // namespace grappe
