#include "cluster/agent/seating.h"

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

Seating seat(const Members& members, int workers, const Directive& wishes, bool may_stray,
             Office& office) {
  const std::vector<int> counts = deal(members, workers);
  Seating seating;
  int64_t bytes_per_worker = std::numeric_limits<int64_t>::max();
  for (size_t i = 0; i < members.size(); ++i) {
    if (counts[i] == 0) continue;
    const Member& member = *members[i];
    seating.seats.push_back({member.id, member.host, member.address, seating.workers, counts[i]});
    seating.workers += counts[i];
    bytes_per_worker = std::min(bytes_per_worker, member.memory_bytes / counts[i]);
  }
  seating.planned = office.plan(workers, bytes_per_worker, wishes.choices, may_stray);
  return seating;
}

int workers_at_hand(const Members& members, const Directive& wishes) {
  int count = 0;
  for (const Member* member : members)
    count += wishes.workers > 0 ? member->most_workers : member->workers;
  return count;
}

}  // namespace

bool can_work(const Member& member, const std::string& leader) {
  return !member.lacks_storage() && member.cut_from != leader;
}

Members in_seating_order(Members members, const Roster& previous, const std::string& leader) {
  std::erase_if(members, [](const Member* member) { return member->leaving != Leaving::no; });
  std::map<std::string_view, int> places;
  for (const Seat& seat : previous.seats) places[seat.member] = seat.first_rank;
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

Seating seat_members(const Members& members, const Directive& wishes, const Rules& rules,
                     Office& office) {
  const int at_hand = workers_at_hand(members, wishes);
  const int limit = wishes.workers > 0 ? wishes.workers : rules.max_workers;
  std::string objection;
  if (at_hand < std::max(rules.min_workers, wishes.workers)) {
    objection = fmt::format("its machines can run {}", count_of(at_hand, "worker"));
    if (at_hand < rules.min_workers)
      objection += fmt::format(", and cluster.min_workers is {}", rules.min_workers);
  }
  for (const bool is_last_resort : {false, true}) {
    for (int workers = limit > 0 ? std::min(limit, at_hand) : at_hand; workers >= rules.min_workers;
         --workers) {
      Seating seating =
          seat(members, workers, wishes, is_last_resort || workers == wishes.workers, office);
      if (objection.empty()) objection = seating.planned.objection;
      seating.planned.objection = objection;
      if (!seating.planned.plan.empty()) return seating;
    }
  }
  return {.planned = {.objection = objection}};
}

int workers_without_one(Members members, const std::string& member, const Directive& wishes,
                        const Rules& rules, Office& office) {
  const auto found = std::ranges::find(members, member, &Member::id);
  if (found == members.end()) return 0;
  Member lesser = **found;
  lesser.workers = std::max(0, lesser.workers - 1);
  lesser.most_workers = std::max(0, lesser.most_workers - 1);
  *found = &lesser;
  return seat_members(members, wishes, rules, office).workers;
}

std::vector<CopySet> whole_sets(const Members& members, const Directive& lineage) {
  std::map<CopySet, std::set<int>, std::greater<>> parts;
  for (const Member* member : members) {
    for (const HeldCopy& copy : member->copies) parts[copy.name.set].insert(copy.name.part);
  }
  std::vector<CopySet> sets;
  for (const auto& [set, held] : parts) {
    if (lineage.trusts(set) && std::ssize(held) == set.parts) sets.push_back(set);
  }
  return sets;
}

std::vector<CopyHolders> holders_of(const CopySet& set, const Members& members) {
  std::vector<CopyHolders> holders(set.parts);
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
