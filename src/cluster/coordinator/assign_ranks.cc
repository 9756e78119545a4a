// Tries worker counts from the largest down, and asks the planner for a layout at each.
#include "cluster/coordinator/assign_ranks.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/text.h"

namespace grappe {
namespace {

// Returns each member's worker count. All offers are used up before any member is asked for more.
std::vector<int> distribute_workers(const Members& members, int workers) {
  std::vector<int> counts(members.size());
  for (const int Member::*limit : {&Member::workers, &Member::most_workers}) {
    for (size_t i = 0; i < members.size(); ++i) {
      const int more = std::min(workers, members[i]->*limit - counts[i]);
      counts[i] += more;
      workers -= more;
    }
  }
  return counts;
}

ProposedRanks propose_for_count(const Members& members, int workers, const Directive& constraints,
                                bool may_override_degrees, LeaderIo& leader_io) {
  const std::vector<int> counts = distribute_workers(members, workers);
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
  proposal.planned =
      leader_io.plan(workers, bytes_per_worker, constraints.choices, may_override_degrees);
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
  std::map<std::string_view, int> first_ranks;
  for (const MachineRanks& machine_ranks : previous.machines)
    first_ranks[machine_ranks.member] = machine_ranks.first_rank;
  first_ranks[leader] = -1;
  std::ranges::stable_sort(members, {}, [&](const Member* member) {
    const auto found = first_ranks.find(member->id);
    const int first_rank =
        found == first_ranks.end() ? std::numeric_limits<int>::max() : found->second;
    return std::pair(first_rank, std::string_view(member->host));
  });
  return members;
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
  for (const bool is_last_resort : {false, true}) {
    for (int workers = most_workers; workers >= rules.min_workers; --workers) {
      const bool may_override_degrees = is_last_resort || workers == constraints.workers;
      ProposedRanks proposal =
          propose_for_count(members, workers, constraints, may_override_degrees, leader_io);
      if (objection.empty()) objection = proposal.planned.objection;
      proposal.planned.objection = objection;
      if (!proposal.planned.plan.empty()) return proposal;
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

}  // namespace grappe
