#pragma once

#include "cluster/coordinator/assign_ranks.h"

namespace grappe {

// Why a generation ended.
struct FailureDiagnosis {
  std::vector<std::string> failures{};
  std::vector<std::string> departures{};
  std::string blamed{};        // the member that failed, where it is still there
  ExitReason worst{};          // of all its machines
  bool was_signalled = false;  // one of them
  bool is_outage = false;      // of storage or the network, for which nobody is blamed
};

// `members` are those that have halted since. Workers that are halted for no fault of theirs also
// lose peers, so that counts only where the generation `ended_by_itself`.
FailureDiagnosis diagnose_failure(const RankAssignment& assignment, const Members& members,
                                  bool ended_by_itself);

}  // namespace grappe
