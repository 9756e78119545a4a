// Assigns micro-batches greedily, with hysteresis so that noisy timings do not move work around.
#include "health/policies/load_balancer.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <queue>

#include "base/range.h"
#include "base/statistics.h"

namespace grappe {
namespace {

// Uneven counts must save kMinGain of a step. Even counts come back once they are within
// kEvenTolerance of the best, unless that loses more than kMinGain.
constexpr double kMinGain = 0.06;
constexpr double kEvenTolerance = 0.02;
// The dwell time is how long the gain must have held. A move within kDwellsToDouble dwell times of
// the last one doubles it, and kDwellsToHalve without a move halve it.
constexpr double kMaxDwellSeconds = 64;
constexpr double kDwellsToDouble = 8;
constexpr double kDwellsToHalve = 16;

}  // namespace

LoadBalancer::LoadBalancer(int micro_batches, int data_ranks, int lock_step_size, int pipeline_fill)
    : lock_step_size_(lock_step_size),
      pipeline_fill_(pipeline_fill),
      since_move_s_(std::numeric_limits<double>::infinity()) {
  for (int rank = 0; rank < data_ranks; ++rank)
    even_counts_.push_back(static_cast<int>(split_evenly(micro_batches, data_ranks, rank).size()));
  counts_ = even_counts_;
}

double LoadBalancer::step_time_of(std::span<const int> counts,
                                  std::span<const double> costs) const {
  double longest = 0;
  for (size_t rank = 0; rank < counts.size(); ++rank)
    longest = std::max(longest, (counts[rank] + pipeline_fill_) * costs[rank]);
  return longest;
}

// Each micro-batch goes to the rank that would finish it first. Ties go to the lowest rank.
std::vector<int> LoadBalancer::best_counts_for(std::span<const double> costs) const {
  using Finish = std::pair<double, size_t>;
  std::vector<int> counts(even_counts_.size(), 1);
  std::priority_queue<Finish, std::vector<Finish>, std::greater<>> next;
  const auto offer = [&](size_t rank) {
    next.emplace((counts[rank] + 1 + pipeline_fill_) * costs[rank], rank);
  };
  for (size_t rank = 0; rank < counts.size(); ++rank) offer(rank);
  const int micro_batches = std::reduce(even_counts_.begin(), even_counts_.end());
  for (int64_t left = micro_batches - std::ssize(even_counts_); left > 0; --left) {
    const size_t rank = next.top().second;
    next.pop();
    ++counts[rank];
    offer(rank);
  }
  return counts;
}

std::vector<double> LoadBalancer::median_costs() const {
  std::vector<double> medians;
  for (size_t rank = 0; rank < counts_.size(); ++rank) {
    std::vector<double> costs;
    costs.reserve(windows_.size());
    for (const Window& window : windows_) costs.push_back(window.costs[rank]);
    medians.push_back(median_of(std::move(costs)));
  }
  return medians;
}

double LoadBalancer::least_gain(std::span<const int> counts) const {
  double least = 1;
  for (const Window& window : windows_) {
    const double now = step_time_of(counts_, window.costs);
    least =
        std::min(least, (now - step_time_of(counts, window.costs)) / std::max(now, window.step_s));
  }
  return least;
}

void LoadBalancer::move_to(std::vector<int> counts) {
  if (since_move_s_ < kDwellsToDouble * dwell_s_)
    dwell_s_ = std::min(2 * dwell_s_, kMaxDwellSeconds);
  since_move_s_ = 0;
  windows_.clear();
  counts_ = std::move(counts);
}

bool LoadBalancer::observe(Window window) {
  for (auto group = window.costs.begin(); group != window.costs.end(); group += lock_step_size_) {
    const double slowest = *std::max_element(group, group + lock_step_size_);
    std::fill_n(group, lock_step_size_, slowest);
  }
  since_move_s_ += window.seconds;
  if (since_move_s_ > kDwellsToHalve * dwell_s_)
    dwell_s_ = std::max(dwell_s_ / 2, kMinDwellSeconds);
  windows_.push_back(std::move(window));
  double covered_s = 0;
  for (const Window& each : windows_) covered_s += each.seconds;
  while (windows_.size() > 2 && covered_s - windows_.front().seconds >= dwell_s_) {
    covered_s -= windows_.front().seconds;
    windows_.pop_front();
  }
  if (windows_.size() < 2 || covered_s < dwell_s_) return false;

  const std::vector<double> costs = median_costs();
  std::vector<int> best = best_counts_for(costs);
  const bool is_even_good =
      step_time_of(even_counts_, costs) <= (1 + kEvenTolerance) * step_time_of(best, costs);
  if (is_even_good) best = even_counts_;
  const double required_gain = is_even_good ? -kMinGain : kMinGain;
  if (best == counts_ || least_gain(best) < required_gain) return false;
  move_to(std::move(best));
  return true;
}

}  // namespace grappe
