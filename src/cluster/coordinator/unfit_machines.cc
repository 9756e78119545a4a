// A member's outage is timed only while the same resource works for other members.
#include "cluster/coordinator/unfit_machines.h"

#include <algorithm>

#include "cluster/coordinator/timeouts.h"

namespace grappe {

bool is_cut_from_most(const StoreView& view) {
  const auto is_cut = [&](const auto& entry) { return entry.second.cut_from == view.leader; };
  return 2 * std::ranges::count_if(view.members, is_cut) > std::ssize(view.members);
}

std::vector<std::string> UnfitMachineDetector::find_unfit(const StoreView& view, bool is_training,
                                                          double now_s) {
  const bool storage_works = std::ranges::any_of(view.members, [](const auto& entry) {
    return entry.second.leaving == Leaving::no && !entry.second.lacks_storage();
  });
  const bool network_works = is_training && !is_cut_from_most(view);
  std::map<std::string, double> since_s;
  std::vector<std::string> unfit;
  for (const auto& [id, member] : view.members) {
    const bool lacks_storage = storage_works && member.lacks_storage();
    const bool lacks_network = network_works && member.cut_from == view.leader;
    if (member.leaving != Leaving::no || !(lacks_storage || lacks_network)) continue;
    since_s[id] = since_s_.contains(id) ? since_s_[id] : now_s;
    const double limit_s =
        (lacks_storage ? timeout::kLeaveWithoutStorage : timeout::kLeaveWithoutNetwork) *
        timeout_s_;
    if (now_s - since_s[id] > limit_s) unfit.push_back(id);
  }
  since_s_ = std::move(since_s);
  return unfit;
}

}  // namespace grappe
