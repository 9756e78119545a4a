// Calls the leader in the background, and reports it unreachable after two failures in a row.
#include "cluster/supervisor/leader_probe.h"

namespace grappe {

bool LeaderProbe::poll(const StoreView& view, const std::string& self) {
  constexpr double kPauseSeconds = 0.5;
  constexpr int kFailuresUntilUnreachable = 2;  // a busy machine may miss one call
  if (call_.valid() && call_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return false;
  if (call_.valid()) {
    try {
      call_.get();
      failures_ = 0;
      cut_from_.clear();
      return true;
    } catch (const PeerError& error) {
      ++failures_;
      if (failures_ >= kFailuresUntilUnreachable && cut_from_ != called_leader_) {
        cut_from_ = called_leader_;
        reason_ = error.what();
      }
    }
  }
  if (view.leader == self) cut_from_.clear();
  if (view.leader == self || view.leader.empty() || !view.directive) return false;

  const bool is_recovering =
      view.directive->attempts > 0 && view.directive->phase != RunPhase::train;
  const bool is_in_doubt = failures_ > 0 || is_recovering;
  if (!is_in_doubt) return false;
  // A first failure is retried at once.
  const bool is_too_soon =
      called_leader_ == view.leader && failures_ != 1 && since_call_.seconds() < kPauseSeconds;
  if (is_too_soon) return false;
  called_leader_ = view.leader;
  since_call_ = {};
  call_ = std::async(std::launch::async,
                     [this, address = view.leader_address] { peers_.ping(address, own_address_); });
  return false;
}

}  // namespace grappe
