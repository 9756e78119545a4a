// Tries worker counts from the largest down, and asks the planner for a layout at each.
#include "cluster/coordinator/assign_ranks.h"

#include <algorithm>
#include <limits>
#include <set>

#include <numeric>
#include "base/text.h"

namespace grappe {
namespace {

// Returns each member's worker count. All offers are used up before any member is asked for more.
// The counts are multiples of `unit`, and so may add up to fewer.
std::vector<int> distribute_workers(const Members& members, int workers, int unit) {
  std::vector<int> counts(members.size());
  for (const int Member::*limit : {&Member::workers, &Member::most_workers}) {
    for (size_t i = 0; i < members.size(); ++i) {
      const int more = std::min(workers, members[i]->*limit - counts[i]) / unit * unit;
      counts[i] += more;
      workers -= more;
    }
  }
  return counts;
}

ProposedRanks propose_for_count(const Members& members, int workers, int unit,
                                const Directive& constraints, bool may_override_degrees,
                                LeaderIo& leader_io) {
  const std::vector<int> counts = distribute_workers(members, workers, unit);
  if (counts[0] < std::min(1, members[0]->workers) ||
      std::reduce(counts.begin(), counts.end()) < workers)
    return {};
  ProposedRanks proposal;
  int64_t bytes_per_worker = std::numeric_limits<int64_t>::max();
  for (size_t i = 0; i < members.size(); ++i) {
    if (counts[i] == 0) continue;
    const Member& member = *members[i];
    proposal.machines.push_back({.member = member.id,
                                 .host = member.host,
                                 .address = member.address,
                                 .first_rank = proposal.workers,
                                 .workers = counts[i]});
    proposal.workers += counts[i];
    bytes_per_worker = std::min(bytes_per_worker, member.memory_bytes / counts[i]);
  }
  proposal.planned = leader_io.plan(constraints.start_step, workers, bytes_per_worker,
                                    constraints.choices, may_override_degrees);
  return proposal;
}

// The size of the groups that should not span machines: the largest that fit into one.
int local_group_size(const LeaderIo::Planned& planned, const Members& members) {
  const int largest = std::ranges::max(members, {}, &Member::workers)->workers;
  if (planned.expert_ranks <= largest) return planned.expert_ranks;
  return planned.tensor_ranks <= largest ? planned.tensor_ranks : 1;
}

bool keeps_groups_local(const ProposedRanks& proposal, const Members& members) {
  const int unit = local_group_size(proposal.planned, members);
  return std::ranges::all_of(proposal.machines,
                             [&](const MachineRanks& each) { return each.workers % unit == 0; });
}

// Returns a proposal without machines if the groups cannot be kept within them.
ProposedRanks with_local_groups(ProposedRanks proposal, const Members& members,
                                const Directive& constraints, bool may_override_degrees,
                                LeaderIo& leader_io) {
  if (keeps_groups_local(proposal, members)) return proposal;
  // No machine is asked for more than it offers, unless the owner has asked for the count.
  std::vector<Member> capped;
  capped.reserve(members.size());
  Members offering;
  for (const Member* member : members) {
    offering.push_back(&capped.emplace_back(
        Member{.id = member->id,
               .host = member->host,
               .address = member->address,
               .workers = member->workers,
               .most_workers = constraints.workers > 0 ? member->most_workers : member->workers,
               .memory_bytes = member->memory_bytes}));
  }
  proposal =
      propose_for_count(offering, proposal.workers, local_group_size(proposal.planned, members),
                        constraints, may_override_degrees, leader_io);
  if (proposal.planned.plan.empty() || !keeps_groups_local(proposal, members)) return {};
  return proposal;
}

int available_workers(const Members& members, const Directive& constraints) {
  int count = 0;
  for (const Member* member : members)
    count += constraints.workers > 0 ? member->most_workers : member->workers;
  return count;
}

}  // namespace

bool can_work(const Member& member, const std::string& leader) {
  return !member.lacks_storage() && member.cut_from != leader;
}

Members in_rank_order(Members members, const RankAssignment& previous, const std::string& leader) {
  std::erase_if(members, [](const Member* member) { return member->leaving != Leaving::no; });
  std::ranges::stable_sort(members, {}, &Member::host);
  std::map<std::string_view, size_t> place_of;
  for (const MachineRanks& machine_ranks : previous.machines)
    place_of.emplace(machine_ranks.member, place_of.size());

  Members places(std::max<size_t>(1, place_of.size()), nullptr);
  Members newcomers;
  for (const Member* member : members) {
    const auto found = place_of.find(member->id);
    if (found != place_of.end()) {
      places[found->second] = member;
    } else {
      newcomers.push_back(member);
    }
  }
  const auto leads = [&](const Member* member) {
    return member != nullptr && member->id == leader;
  };
  // Whoever was first takes the leader's place.
  for (Members* list : {&places, &newcomers}) {
    if (const auto found = std::ranges::find_if(*list, leads); found != list->end())
      std::swap(*found, places[0]);
  }
  std::erase(newcomers, nullptr);

  auto next = newcomers.begin();
  for (const Member*& place : places) {
    if (place == nullptr && next != newcomers.end()) place = *next++;
  }
  places.insert(places.end(), next, newcomers.end());
  std::erase(places, nullptr);
  return places;
}

int total_offered_workers(const Members& members) {
  int workers = 0;
  for (const Member* member : members) workers += member->workers;
  return workers;
}

ProposedRanks assign_ranks(const Members& members, const Directive& constraints,
                           const CoordinatorSettings& rules, LeaderIo& leader_io) {
  const int available = available_workers(members, constraints);
  const int limit = constraints.workers > 0 ? constraints.workers : rules.max_workers;
  std::string objection;
  if (available < std::max(rules.min_workers, constraints.workers)) {
    objection = fmt::format("its machines can run {}", count_of(available, "worker"));
    if (available < rules.min_workers)
      objection += fmt::format(", and cluster.min_workers is {}", rules.min_workers);
  }
  const int most_workers = limit > 0 ? std::min(limit, available) : available;
  enum class Resort : uint8_t { none, span_machines, override_degrees };
  for (const Resort resort : {Resort::none, Resort::span_machines, Resort::override_degrees}) {
    for (int workers = most_workers; workers >= rules.min_workers; --workers) {
      const bool is_requested = workers == constraints.workers;
      const bool may_override_degrees = resort == Resort::override_degrees || is_requested;
      ProposedRanks proposal =
          propose_for_count(members, workers, 1, constraints, may_override_degrees, leader_io);
      if (objection.empty()) objection = proposal.planned.objection;
      if (proposal.planned.plan.empty()) continue;
      ProposedRanks local =
          with_local_groups(proposal, members, constraints, may_override_degrees, leader_io);
      if (!local.machines.empty()) {
        proposal = std::move(local);
      } else if (resort == Resort::none && !is_requested) {
        continue;
      }
      proposal.planned.objection = objection;
      return proposal;
    }
  }
  return {.planned = {.objection = objection}};
}

int workers_without_one(Members members, const std::string& member, const Directive& constraints,
                        const CoordinatorSettings& rules, LeaderIo& leader_io) {
  const auto found = std::ranges::find(members, member, &Member::id);
  if (found == members.end()) return 0;
  Member reduced = **found;
  reduced.workers = std::max(0, reduced.workers - 1);
  reduced.most_workers = std::max(0, reduced.most_workers - 1);
  *found = &reduced;
  return assign_ranks(members, constraints, rules, leader_io).workers;
}

std::vector<SnapshotId> complete_snapshots(const Members& members, const Directive& lineage) {
  std::map<SnapshotId, std::set<int>, std::greater<>> parts;
  for (const Member* member : members) {
    for (const HeldSnapshot& snapshot : member->snapshots)
      parts[snapshot.name.set].insert(snapshot.name.part);
  }
  std::vector<SnapshotId> sets;
  for (const auto& [set, held] : parts) {
    if (lineage.trusts(set) && std::ssize(held) == set.parts) sets.push_back(set);
  }
  return sets;
}

std::vector<SnapshotHolders> holders_of(const SnapshotId& set, const Members& members) {
  std::vector<SnapshotHolders> holders(set.parts);
  for (const Member* member : members) {
    for (const auto& [name, bytes] : member->snapshots) {
      if (name.set != set) continue;
      holders.at(name.part).bytes = bytes;
      holders.at(name.part).addresses.push_back(member->address);
    }
  }
  return holders;
}

std::vector<std::vector<int>> share_out_parts(std::span<const SnapshotHolders> holders,
                                              std::span<const std::string> savers) {
  std::map<std::string_view, size_t> index_of;
  for (const std::string& address : savers) index_of.emplace(address, index_of.size());
  std::vector<std::vector<int>> parts(savers.size());
  for (int part = 0; part < std::ssize(holders); ++part) {
    std::optional<size_t> chosen;
    for (const std::string& address : holders[part].addresses) {
      const auto found = index_of.find(address);
      if (found != index_of.end() &&
          (!chosen || parts[found->second].size() < parts[*chosen].size()))
        chosen = found->second;
    }
    parts[chosen.value_or(part % savers.size())].push_back(part);
  }
  return parts;
}

const MachineRanks* replica_holder(const RankAssignment& assignment, int rank) {
  const std::vector<MachineRanks>& machines = assignment.machines;
  const MachineRanks& own = assignment.machine_of(rank);
  const size_t wanted = rank - own.first_rank;
  // The next machines in rank order, as a ring.
  for (const bool may_share_host : {false, true}) {
    std::vector<const MachineRanks*> next;
    for (size_t distance = 1; distance < machines.size() && next.size() <= wanted; ++distance) {
      const MachineRanks& other = machines[(&own - machines.data() + distance) % machines.size()];
      if (may_share_host || other.host != own.host) next.push_back(&other);
    }
    if (!next.empty()) return next[wanted % next.size()];
  }
  return nullptr;
}

}  // namespace grappe
