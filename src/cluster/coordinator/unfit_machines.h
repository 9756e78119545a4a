#pragma once

#include "cluster/coordinator/membership.h"

namespace grappe {

// Tells a machine's own outage from one that all share.
class UnfitMachineDetector {
 public:
  explicit UnfitMachineDetector(double timeout_s) : timeout_s_(timeout_s) {}

  // The members that should leave, as the leader sees them.
  std::vector<std::string> look(const StoreView& view, bool trains, double now_s);

 private:
  double timeout_s_;
  std::map<std::string, double> since_s_;
};

bool is_cut_from_most(const StoreView& view);

}  // namespace grappe
