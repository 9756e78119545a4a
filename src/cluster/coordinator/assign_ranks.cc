#include "cluster/coordinator/assign_ranks.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/text.h"

namespace grappe {
namespace {

// Each member's offer comes before any is asked for more.
std::vector<int> deal(const Members& members, int workers) {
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

ProposedRanks machine_ranks(const Members& members, int workers, const Directive& constraints,
                            bool may_stray, LeaderIo& leader_io) {
  const std::vector<int> counts = deal(members, workers);
  ProposedRanks proposal;
  int64_t bytes_per_worker = std::numeric_limits<int64_t>::max();
  for (size_t i = 0; i < members.size(); ++i) {
    if (counts[i] == 0) continue;
    const Member& member = *members[i];
    proposal.machines.push_back(
        {member.id, member.host, member.address, proposal.workers, counts[i]});
    proposal.workers += counts[i];
    bytes_per_worker = std::min(bytes_per_worker, member.memory_bytes / counts[i]);
  }
  proposal.planned = leader_io.plan(workers, bytes_per_worker, constraints.choices, may_stray);
  return proposal;
}

int workers_at_hand(const Members& members, const Directive& constraints) {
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
  std::map<std::string_view, int> places;
  for (const MachineRanks& machine_ranks : previous.machines)
    places[machine_ranks.member] = machine_ranks.first_rank;
  places[leader] = -1;
  std::ranges::stable_sort(members, {}, [&](const Member* member) {
    const auto found = places.find(member->id);
    return std::pair(found == places.end() ? std::numeric_limits<int>::max() : found->second,
                     std::string_view(member->host));
  });
  return members;
}

int offer_of(const Members& members) {
  int workers = 0;
  for (const Member* member : members) workers += member->workers;
  return workers;
}

ProposedRanks assign_ranks(const Members& members, const Directive& constraints,
                           const CoordinatorSettings& rules, LeaderIo& leader_io) {
  const int at_hand = workers_at_hand(members, constraints);
  const int limit = constraints.workers > 0 ? constraints.workers : rules.max_workers;
  std::string objection;
  if (at_hand < std::max(rules.min_workers, constraints.workers)) {
    objection = fmt::format("its machines can run {}", count_of(at_hand, "worker"));
    if (at_hand < rules.min_workers)
      objection += fmt::format(", and cluster.min_workers is {}", rules.min_workers);
  }
  for (const bool is_last_resort : {false, true}) {
    for (int workers = limit > 0 ? std::min(limit, at_hand) : at_hand; workers >= rules.min_workers;
         --workers) {
      ProposedRanks proposal =
          machine_ranks(members, workers, constraints,
                        is_last_resort || workers == constraints.workers, leader_io);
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
  Member lesser = **found;
  lesser.workers = std::max(0, lesser.workers - 1);
  lesser.most_workers = std::max(0, lesser.most_workers - 1);
  *found = &lesser;
  return assign_ranks(members, constraints, rules, leader_io).workers;
}

std::vector<SnapshotId> complete_snapshots(const Members& members, const Directive& lineage) {
  std::map<SnapshotId, std::set<int>, std::greater<>> parts;
  for (const Member* member : members) {
    for (const HeldSnapshot& copy : member->copies) parts[copy.name.set].insert(copy.name.part);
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
    for (const auto& [name, bytes] : member->copies) {
      if (name.set != set) continue;
      holders.at(name.part).bytes = bytes;
      holders.at(name.part).addresses.push_back(member->address);
    }
  }
  return holders;
}

}  // namespace grappe
