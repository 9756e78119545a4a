#include "cluster/agent/inquest.h"

#include <algorithm>

namespace grappe {

Inquest hold_inquest(const Roster& roster, const Members& members, bool ended_by_itself) {
  std::map<std::string_view, const Member*> present;
  for (const Member* member : members) present[member->id] = member;

  Inquest inquest;
  const Member* bystander = nullptr;
  for (const Seat& seat : roster.seats) {
    const auto found = present.find(seat.member);
    if (found == present.end()) {
      inquest.failures.push_back(fmt::format("the machine {} is lost", seat.host));
      continue;
    }
    const Member& member = *found->second;
    if (member.leaving == Leaving::drained) inquest.departures.push_back(seat.host + " is drained");
    if (member.leaving == Leaving::signalled) {
      inquest.departures.push_back(seat.host + " leaves on a signal");
      inquest.was_signalled = true;
    }
    if (member.leaving == Leaving::broken)
      inquest.departures.push_back(seat.host + " leaves, since it keeps failing");
    if (member.leaving == Leaving::sick)
      inquest.departures.push_back(seat.host + " leaves, since it has no sound device");
    if (member.leaving == Leaving::unfit)
      inquest.departures.push_back(seat.host + " leaves, since it lacks storage or a network");
    inquest.is_outage |= member.lacks_storage() || !member.cut_from.empty();
    if (member.generation != roster.generation) continue;

    if (member.ending.kind > inquest.worst.kind) inquest.worst = member.ending;
    if (member.ending.kind == Ending::Kind::lost_peer) bystander = &member;
    if (member.ending.kind == Ending::Kind::no_storage) {
      inquest.failures.push_back(member.ending.reason);
      inquest.is_outage = true;
    }
    // All workers give the same words for corruption.
    if (member.ending.kind == Ending::Kind::crashed ||
        (member.ending.kind == Ending::Kind::corrupt &&
         std::ranges::count(inquest.failures, member.ending.reason) == 0)) {
      inquest.failures.push_back(member.ending.reason);
      if (inquest.blamed.empty()) inquest.blamed = member.id;
    }
  }
  // With nobody dead, a link is at fault. The last seat that felt it is the furthest from the
  // leader's, and the likeliest to be new.
  if (ended_by_itself && inquest.failures.empty() && inquest.departures.empty() &&
      bystander != nullptr && inquest.worst.kind == Ending::Kind::lost_peer) {
    inquest.failures.push_back(bystander->ending.reason);
    inquest.blamed = bystander->id;
  }
  if (inquest.is_outage) inquest.blamed.clear();
  return inquest;
}

}  // namespace grappe
