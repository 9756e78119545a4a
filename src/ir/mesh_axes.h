// The named axes of the device mesh, how a tensor can be placed along one, and the groups of ranks
// that collectives run over. compile/mesh.h turns these into ranks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace grappe {

// From the innermost to the outermost: neighbouring ranks differ in the first, so the busiest links
// are the shortest.
enum class Axis : uint8_t {
  tensor,        // tensor parallelism, with sequence parallelism between the matmuls
  dp_shard,      // data-parallel ranks that divide one copy of the state (ZeRO, FSDP)
  pipeline,      // pipeline parallelism
  dp_replicate,  // data-parallel ranks that hold the same part of the state (DDP, HSDP)
  diloco,        // replicas that take steps of their own, and synchronise in an outer step
};
inline constexpr std::array kAxes = {Axis::tensor, Axis::dp_shard, Axis::pipeline,
                                     Axis::dp_replicate, Axis::diloco};

template <class T, T kDefault>
struct PerAxis {  // NOLINTBEGIN(modernize-avoid-c-style-cast): it takes kDefault for a cast
  T tensor{kDefault};
  T dp_shard{kDefault};
  T pipeline{kDefault};
  T dp_replicate{kDefault};
  T diloco{kDefault};  // NOLINTEND(modernize-avoid-c-style-cast)

  constexpr T& operator[](Axis axis) { return this->*member_for(axis); }
  constexpr const T& operator[](Axis axis) const { return this->*member_for(axis); }
  bool operator==(const PerAxis&) const = default;

  static constexpr T PerAxis::*member_for(Axis axis) {
    constexpr std::array kMembers = {&PerAxis::tensor, &PerAxis::dp_shard, &PerAxis::pipeline,
                                     &PerAxis::dp_replicate, &PerAxis::diloco};
    static_assert(kMembers.size() == kAxes.size());
    return kMembers[static_cast<size_t>(axis)];
  }
};

using Coordinates = PerAxis<int, 0>;  // of one rank
using AxisSet = PerAxis<bool, false>;

// The number of ranks along each axis. Context and expert parallelism add no ranks: each cuts
// dp_shard into groups of neighbours in its own way, so one worker can take part in both.
struct Mesh {
  int tensor = 1;
  int dp_shard = 1;
  int pipeline = 1;
  int dp_replicate = 1;
  int diloco = 1;
  int context = 1;  // these two divide dp_shard
  int expert = 1;

  constexpr int operator[](Axis axis) const {
    return Coordinates{tensor, dp_shard, pipeline, dp_replicate, diloco}[axis];
  }
  bool operator==(const Mesh&) const = default;
};

// How the ranks along one axis hold a tensor, as in PyTorch's DTensor.
enum class Placement : uint8_t {
  replicated,
  rows,     // Shard(0): some tokens of an activation, or some outputs of a weight
  columns,  // Shard(1): some heads, some of the MLP's width, or some of the vocabulary
  partial,  // the tensor is the sum of what the ranks hold
};
using Placements = PerAxis<Placement, Placement::replicated>;

constexpr std::string_view name_of(Placement placement) {
  constexpr std::array kNames = {"replicated", "split by rows", "split by columns", "partial"};
  return kNames.at(static_cast<size_t>(placement));
}

// Streams run concurrently, each in order. An instruction on another stream starts after the
// compute instructions listed before it. The compute stream waits only at a `wait` instruction.
enum class StreamId : uint8_t {
  compute,
  data,
  forward_out,
  forward_in,
  backward_out,
  backward_in,
  tensor,
  context,
  expert,
  to_device,  // these two copy offloaded state
  to_host,
};
constexpr int kStreamCount = static_cast<int>(StreamId::to_host) + 1;

// A process group, as one of its members sees it. kGroups defines each.
enum class Group : uint8_t {
  tensor,
  dp_shard,
  dp_replicate,
  diloco,
  context,       // the ranks that divide the tokens of a micro-batch
  expert,        // the ranks that divide the experts
  expert_shard,  // the ranks along dp_shard that have the same experts
  tied,          // the two ends of a pipeline, which both hold a tied embedding
  step,          // all ranks that take the same optimizer step
  forward_out,
  forward_in,
  backward_out,
  backward_in,
};

struct GroupDefinition {
  // Which of the ranks along the axes take part.
  enum class Members : uint8_t { all, ends, self_and_next, self_and_previous };
  // How much of the axis dp_shard it spans.
  enum class Cut : uint8_t { whole, context, expert, across_experts };

  std::string_view name;
  AxisSet axes;
  Cut cut = Cut::whole;
  // Each group has one stream, so that all its members issue its collectives in the same order.
  StreamId stream = StreamId::compute;
  Members members = Members::all;
  // These two are for a point-to-point link.
  bool sends = false;
  std::optional<Group> other_end{};
};

inline constexpr std::array kGroups = {
    GroupDefinition{.name = "tensor", .axes = {.tensor = true}, .stream = StreamId::tensor},
    GroupDefinition{.name = "dp_shard", .axes = {.dp_shard = true}, .stream = StreamId::data},
    GroupDefinition{
        .name = "dp_replicate", .axes = {.dp_replicate = true}, .stream = StreamId::data},
    GroupDefinition{.name = "diloco", .axes = {.diloco = true}, .stream = StreamId::data},
    GroupDefinition{.name = "context",
                    .axes = {.dp_shard = true},
                    .cut = GroupDefinition::Cut::context,
                    .stream = StreamId::context},
    GroupDefinition{.name = "expert",
                    .axes = {.dp_shard = true},
                    .cut = GroupDefinition::Cut::expert,
                    .stream = StreamId::expert},
    GroupDefinition{.name = "expert_shard",
                    .axes = {.dp_shard = true},
                    .cut = GroupDefinition::Cut::across_experts,
                    .stream = StreamId::data},
    GroupDefinition{
        .name = "tied", .axes = {.pipeline = true}, .members = GroupDefinition::Members::ends},
    GroupDefinition{
        .name = "step",
        .axes = {.tensor = true, .dp_shard = true, .pipeline = true, .dp_replicate = true}},
    GroupDefinition{.name = "forward_out",
                    .axes = {.pipeline = true},
                    .stream = StreamId::forward_out,
                    .members = GroupDefinition::Members::self_and_next,
                    .sends = true,
                    .other_end = Group::forward_in},
    GroupDefinition{.name = "forward_in",
                    .axes = {.pipeline = true},
                    .stream = StreamId::forward_in,
                    .members = GroupDefinition::Members::self_and_previous,
                    .other_end = Group::forward_out},
    GroupDefinition{.name = "backward_out",
                    .axes = {.pipeline = true},
                    .stream = StreamId::backward_out,
                    .members = GroupDefinition::Members::self_and_previous,
                    .sends = true,
                    .other_end = Group::backward_in},
    GroupDefinition{.name = "backward_in",
                    .axes = {.pipeline = true},
                    .stream = StreamId::backward_in,
                    .members = GroupDefinition::Members::self_and_next,
                    .other_end = Group::backward_out},
};
constexpr int kGroupCount = static_cast<int>(kGroups.size());
static_assert(kGroupCount == static_cast<int>(Group::backward_in) + 1);

constexpr const GroupDefinition& definition_of(Group group) {
  return kGroups[static_cast<size_t>(group)];
}
constexpr std::string_view name_of(Group group) { return definition_of(group).name; }
constexpr StreamId stream_of(Group group) { return definition_of(group).stream; }
constexpr bool is_link(Group group) { return definition_of(group).other_end.has_value(); }
// The same group, as its other members see it.
constexpr Group other_end(Group group) { return definition_of(group).other_end.value_or(group); }

}  // namespace grappe
