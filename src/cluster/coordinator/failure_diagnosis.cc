// Compares the generation's rank assignment with what its members reported when they halted.
#include "cluster/coordinator/failure_diagnosis.h"

#include <algorithm>

namespace grappe {

FailureDiagnosis diagnose_failure(const RankAssignment& assignment, const Members& members,
                                  bool ended_by_itself) {
  std::map<std::string_view, const Member*> present;
  for (const Member* member : members) present[member->id] = member;

  FailureDiagnosis diagnosis;
  const Member* last_to_lose_peer = nullptr;
  for (const MachineRanks& machine_ranks : assignment.machines) {
    const auto found = present.find(machine_ranks.member);
    if (found == present.end()) {
      diagnosis.failures.push_back(fmt::format("the machine {} is lost", machine_ranks.host));
      continue;
    }
    const Member& member = *found->second;
    if (member.leaving == Leaving::drained)
      diagnosis.departures.push_back(machine_ranks.host + " is drained");
    if (member.leaving == Leaving::signalled) {
      diagnosis.departures.push_back(machine_ranks.host + " leaves on a signal");
      diagnosis.was_signalled = true;
    }
    if (member.leaving == Leaving::broken)
      diagnosis.departures.push_back(machine_ranks.host + " leaves, since it keeps failing");
    if (member.leaving == Leaving::faulty)
      diagnosis.departures.push_back(machine_ranks.host +
                                     " leaves, since it has no healthy device");
    if (member.leaving == Leaving::unfit)
      diagnosis.departures.push_back(machine_ranks.host +
                                     " leaves, since it lacks storage or a network");
    diagnosis.is_outage |= member.lacks_storage() || !member.cut_from.empty();
    if (member.generation != assignment.generation) continue;

    if (member.exit_reason.kind > diagnosis.worst.kind) diagnosis.worst = member.exit_reason;
    if (member.exit_reason.kind == ExitReason::Kind::lost_peer) last_to_lose_peer = &member;
    if (member.exit_reason.kind == ExitReason::Kind::no_storage) {
      diagnosis.failures.push_back(member.exit_reason.reason);
      diagnosis.is_outage = true;
    }
    // All workers report corruption with the same message, so it is listed once.
    const bool is_new_corruption =
        member.exit_reason.kind == ExitReason::Kind::corrupt &&
        std::ranges::count(diagnosis.failures, member.exit_reason.reason) == 0;
    if (member.exit_reason.kind == ExitReason::Kind::crashed || is_new_corruption) {
      diagnosis.failures.push_back(member.exit_reason.reason);
      if (diagnosis.blamed.empty()) diagnosis.blamed = member.id;
    }
  }
  // If no machine or worker died, a network link is at fault. The last machine in rank order that
  // lost a peer is blamed: it is the furthest from the leader's, and the likeliest to be new.
  const bool is_unexplained =
      ended_by_itself && diagnosis.failures.empty() && diagnosis.departures.empty();
  if (is_unexplained && last_to_lose_peer != nullptr &&
      diagnosis.worst.kind == ExitReason::Kind::lost_peer) {
    diagnosis.failures.push_back(last_to_lose_peer->exit_reason.reason);
    diagnosis.blamed = last_to_lose_peer->id;
  }
  if (diagnosis.is_outage) diagnosis.blamed.clear();
  return diagnosis;
}

}  // namespace grappe
