// The one place where ranks and process groups are derived from the device mesh.
#pragma once

#include <string>
#include <vector>

#include "ir/mesh_axes.h"

namespace grappe {

int world_size(const Mesh& mesh);
Coordinates coordinates_of(const Mesh& mesh, int rank);
int rank_at(const Mesh& mesh, const Coordinates& coordinates);

// The number of ranks along the group's axes, whether or not each is a member.
int span_of(const Mesh& mesh, Group group);
// The difference in rank between neighbours along those axes.
int stride_of(const Mesh& mesh, Group group);
// A rank's index along those axes.
int index_in(const Mesh& mesh, Group group, const Coordinates& coordinates);

// In ascending order, except that on a link the sender comes first.
std::vector<int> members_of(const Mesh& mesh, Group group, int rank);

// What a transport needs to connect one rank to its group.
struct ProcessGroupInfo {
  std::string key;  // the same for all members, and for no other group
  std::vector<int> ranks;
  int index = 0;         // of the rank that asked
  bool is_link = false;  // it only sends and receives
  bool has_all_to_all = false;
  // If given, the members that this one exchanges with. The group then has no collectives.
  std::vector<int> peers{};
};

ProcessGroupInfo process_group_of(const Mesh& mesh, Group group, int rank);

}  // namespace grappe
