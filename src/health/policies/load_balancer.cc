#include "health/policies/load_balancer.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <queue>

#include "base/range.h"
#include "base/statistics.h"

namespace grappe {
namespace {

// Work leaves even shares for this gain, and comes back at a smaller loss than that.
constexpr double kWorthMoving = 0.06;
constexpr double kCostOfEvenness = 0.02;
// For how long the gain must have held. Moves in quick succession double it, and calm halves it.
constexpr double kMostDwellSeconds = 64;
constexpr double kQuickDwells = 8;
constexpr double kCalmDwells = 16;

}  // namespace

LoadBalancer::LoadBalancer(int micro_batches, int lanes, int in_lock_step, int filling)
    : in_lock_step_(in_lock_step),
      filling_(filling),
      since_move_s_(std::numeric_limits<double>::infinity()) {
  for (int lane = 0; lane < lanes; ++lane)
    even_.push_back(static_cast<int>(split_evenly(micro_batches, lanes, lane).size()));
  shares_ = even_;
}

double LoadBalancer::time_of(std::span<const int> shares, std::span<const double> costs) const {
  double longest = 0;
  for (size_t lane = 0; lane < shares.size(); ++lane)
    longest = std::max(longest, (shares[lane] + filling_) * costs[lane]);
  return longest;
}

// Each goes to the lane that would finish it first; of equal ones, to the first.
std::vector<int> LoadBalancer::best_for(std::span<const double> costs) const {
  using Finish = std::pair<double, size_t>;
  std::vector<int> shares(even_.size(), 1);
  std::priority_queue<Finish, std::vector<Finish>, std::greater<>> next;
  const auto offer = [&](size_t lane) {
    next.emplace((shares[lane] + 1 + filling_) * costs[lane], lane);
  };
  for (size_t lane = 0; lane < shares.size(); ++lane) offer(lane);
  for (int64_t left = std::reduce(even_.begin(), even_.end()) - std::ssize(even_); left > 0;
       --left) {
    const size_t lane = next.top().second;
    next.pop();
    ++shares[lane];
    offer(lane);
  }
  return shares;
}

std::vector<double> LoadBalancer::median_costs() const {
  std::vector<double> medians;
  for (size_t lane = 0; lane < shares_.size(); ++lane) {
    std::vector<double> costs;
    costs.reserve(laps_.size());
    for (const Lap& lap : laps_) costs.push_back(lap.costs[lane]);
    medians.push_back(median_of(std::move(costs)));
  }
  return medians;
}

double LoadBalancer::least_gain(std::span<const int> shares) const {
  double least = 1;
  for (const Lap& lap : laps_) {
    const double now = time_of(shares_, lap.costs);
    least = std::min(least, (now - time_of(shares, lap.costs)) / std::max(now, lap.step_s));
  }
  return least;
}

void LoadBalancer::move_to(std::vector<int> shares) {
  if (since_move_s_ < kQuickDwells * dwell_s_) dwell_s_ = std::min(2 * dwell_s_, kMostDwellSeconds);
  since_move_s_ = 0;
  laps_.clear();
  shares_ = std::move(shares);
}

bool LoadBalancer::observe(Lap lap) {
  for (auto group = lap.costs.begin(); group != lap.costs.end(); group += in_lock_step_)
    std::fill_n(group, in_lock_step_, double{*std::max_element(group, group + in_lock_step_)});
  since_move_s_ += lap.seconds;
  if (since_move_s_ > kCalmDwells * dwell_s_) dwell_s_ = std::max(dwell_s_ / 2, kLeastDwellSeconds);
  laps_.push_back(std::move(lap));
  double covered_s = 0;
  for (const Lap& each : laps_) covered_s += each.seconds;
  for (; laps_.size() > 2 && covered_s - laps_.front().seconds >= dwell_s_; laps_.pop_front())
    covered_s -= laps_.front().seconds;
  if (laps_.size() < 2 || covered_s < dwell_s_) return false;

  const std::vector<double> costs = median_costs();
  std::vector<int> best = best_for(costs);
  const bool is_even_good = time_of(even_, costs) <= (1 + kCostOfEvenness) * time_of(best, costs);
  if (is_even_good) best = even_;
  if (best == shares_ || least_gain(best) < (is_even_good ? -kWorthMoving : kWorthMoving))
    return false;
  move_to(std::move(best));
  return true;
}

}  // namespace grappe
