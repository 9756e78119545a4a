// Finds the machines that should leave the run because their own storage or network is bad, as
// opposed to an outage that all machines share.
#pragma once

#include "cluster/coordinator/membership.h"

namespace grappe {

class UnfitMachineDetector {
 public:
  explicit UnfitMachineDetector(double timeout_s) : timeout_s_(timeout_s) {}

  // Returns the ids of the members that should leave, judged from the leader's view.
  std::vector<std::string> find_unfit(const StoreView& view, bool is_training, double now_s);

 private:
  double timeout_s_;
  std::map<std::string, double> since_s_;  // when each member's own outage was first seen
};

// Whether more than half of the members cannot reach the leader.
bool is_cut_from_most(const StoreView& view);

}  // namespace grappe
