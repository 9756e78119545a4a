#include "cluster/supervisor/leader_probe.h"

namespace grappe {

bool LeaderProbe::look(const StoreView& view, const std::string& self) {
  constexpr double kPauseSeconds = 0.5;
  constexpr int kFailures = 2;  // a busy machine may miss one call
  if (call_.valid() && call_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return false;
  if (call_.valid()) {
    try {
      call_.get();
      failures_ = 0;
      cut_from_.clear();
      return true;
    } catch (const PeerError& error) {
      if (++failures_ >= kFailures && std::exchange(cut_from_, called_) != called_)
        reason_ = error.what();
    }
  }
  if (view.leader == self) cut_from_.clear();
  if (view.leader == self || view.leader.empty() || !view.directive) return false;

  const bool is_in_doubt =
      failures_ > 0 || (view.directive->attempts > 0 && view.directive->phase != RunPhase::train);
  if (!is_in_doubt ||
      (called_ == view.leader && failures_ != 1 && since_call_.seconds() < kPauseSeconds))
    return false;
  called_ = view.leader;
  since_call_ = {};
  call_ = std::async(std::launch::async, [this, address = view.leader_address] {
    peers_.greet(address, own_address_);
  });
  return false;
}

}  // namespace grappe
