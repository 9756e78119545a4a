// Says which members of a process group connect to each other.
#pragma once

#include <vector>

#include "compile/mesh.h"

namespace grappe {

// Whether each member connects to every other. Small groups do, since that takes the fewest rounds,
// and so do those that exchange tokens.
bool is_full_mesh(const ProcessGroupInfo& group);

// The other groups form a circulant graph. These are its distances: each is half of the one before,
// rounded up, from the group's size down to 1.
std::vector<int> circulant_distances(int members);

// The indices of the members that this one connects to, in ascending order.
std::vector<int> peers_of(const ProcessGroupInfo& group);

}  // namespace grappe
