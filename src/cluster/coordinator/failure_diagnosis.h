// Works out why a generation ended, and which machine is to blame, if any.
#pragma once

#include "cluster/coordinator/assign_ranks.h"

namespace grappe {

struct FailureDiagnosis {
  std::vector<std::string> failures{};
  std::vector<std::string> departures{};
  std::string blamed{};        // the member that failed, if it is still in the run
  ExitReason worst{};          // the most severe on any machine
  bool was_signalled = false;  // a machine is leaving on a signal
  bool is_outage = false;      // storage or the network failed, so no member is blamed
};

// `members` are those that have halted since the generation ended. Workers that the leader halts
// also lose their peers, so a lost peer counts as a failure only if the generation
// `ended_by_itself`.
FailureDiagnosis diagnose_failure(const RankAssignment& assignment, const Members& members,
                                  bool ended_by_itself);

}  // namespace grappe
