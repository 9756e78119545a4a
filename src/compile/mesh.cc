// A rank is a mixed-radix number with one digit for each axis, the first being least significant.
#include "compile/mesh.h"

#include <fmt/format.h>

#include <algorithm>

namespace grappe {
namespace {

int axis_stride(const Mesh& mesh, Axis axis) {
  Coordinates unit;
  unit[axis] = 1;
  return rank_at(mesh, unit);
}

// The coordinates that a group's members have along one axis are `count`, and `step` apart.
struct Extent {
  int count = 1;
  int step = 1;

  int index_of(int coordinate) const { return coordinate / step % count; }
};

Extent extent_of(const Mesh& mesh, Group group, Axis axis) {
  using Cut = GroupDefinition::Cut;
  if (!definition_of(group).axes[axis]) return {};
  switch (definition_of(group).cut) {
    case Cut::context: return {.count = mesh.context};
    case Cut::expert: return {.count = mesh.expert};
    case Cut::across_experts: return {.count = mesh.dp_shard / mesh.expert, .step = mesh.expert};
    case Cut::whole: break;
  }
  return {.count = mesh[axis]};
}

std::vector<int> ranks_along(const Mesh& mesh, Group group, Coordinates first) {
  for (const Axis axis : kAxes) {
    const Extent extent = extent_of(mesh, group, axis);
    first[axis] -= extent.index_of(first[axis]) * extent.step;
  }
  std::vector ranks = {rank_at(mesh, first)};
  for (const Axis axis : kAxes) {
    const Extent extent = extent_of(mesh, group, axis);
    const size_t count = ranks.size();
    const int stride = axis_stride(mesh, axis) * extent.step;
    for (size_t i = count; i < count * extent.count; ++i)
      ranks.push_back(ranks[i - count] + stride);
  }
  return ranks;
}

}  // namespace

int world_size(const Mesh& mesh) {
  int size = 1;
  for (const Axis axis : kAxes) size *= mesh[axis];
  return size;
}

Coordinates coordinates_of(const Mesh& mesh, int rank) {
  Coordinates coordinates;
  for (const Axis axis : kAxes) {
    coordinates[axis] = rank % mesh[axis];
    rank /= mesh[axis];
  }
  return coordinates;
}

int rank_at(const Mesh& mesh, const Coordinates& coordinates) {
  int rank = 0;
  int stride = 1;
  for (const Axis axis : kAxes) {
    rank += coordinates[axis] * stride;
    stride *= mesh[axis];
  }
  return rank;
}

int span_of(const Mesh& mesh, Group group) {
  int span = 1;
  for (const Axis axis : kAxes) span *= extent_of(mesh, group, axis).count;
  return span;
}

int stride_of(const Mesh& mesh, Group group) {
  const Axis first =
      *std::ranges::find_if(kAxes, [&](Axis axis) { return definition_of(group).axes[axis]; });
  return axis_stride(mesh, first) * extent_of(mesh, group, first).step;
}

int index_in(const Mesh& mesh, Group group, const Coordinates& coordinates) {
  int index = 0;
  int stride = 1;
  for (const Axis axis : kAxes) {
    const Extent extent = extent_of(mesh, group, axis);
    index += extent.index_of(coordinates[axis]) * stride;
    stride *= extent.count;
  }
  return index;
}

std::vector<int> members_of(const Mesh& mesh, Group group, int rank) {
  using Members = GroupDefinition::Members;
  const GroupDefinition& definition = definition_of(group);
  const Coordinates own = coordinates_of(mesh, rank);
  std::vector<int> along = ranks_along(mesh, group, own);
  if (definition.members == Members::all) return along;
  if (definition.members == Members::ends) return {along.front(), along.back()};

  // An interleaved pipeline wraps around from the last rank to the first.
  const size_t step = definition.members == Members::self_and_next ? 1 : along.size() - 1;
  const int neighbour = along[(index_in(mesh, group, own) + step) % along.size()];
  if (definition.sends) return {rank, neighbour};
  return {neighbour, rank};
}

ProcessGroupInfo process_group_of(const Mesh& mesh, Group group, int rank) {
  const std::vector<int> ranks = members_of(mesh, group, rank);
  const Group named_after = definition_of(group).sends ? group : other_end(group);
  return {.key = fmt::format("{}-{}", name_of(named_after), ranks.front()),
          .ranks = ranks,
          .index = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()),
          .is_link = is_link(group),
          .has_all_to_all = group == Group::context || group == Group::expert};
}

}  // namespace grappe
