// Compares each rank's seconds per FLOP with the median, so unequal pipeline stages are comparable.
#include "health/policies/straggler_detector.h"

#include <algorithm>
#include <vector>

namespace grappe {
namespace {

// Stages of a pipeline differ in what an operation costs them, but by less than this.
constexpr double kMinSlowness = 1.5;

}  // namespace

std::optional<Straggler> StragglerDetector::find(std::span<const RankTiming> timings,
                                                 double step_s) const {
  double most_flops = 0;
  for (const RankTiming& timing : timings) most_flops = std::max(most_flops, timing.flops);
  // A stage with few matmuls, such as an embedding, spends its time on work that is not counted.
  std::vector<std::pair<double, int>> by_rate;
  for (int rank = 0; rank < std::ssize(timings); ++rank) {
    if (timings[rank].flops > most_flops / 4)
      by_rate.emplace_back(timings[rank].cost_s / timings[rank].flops, rank);
  }
  if (by_rate.size() < 2) return std::nullopt;
  std::ranges::sort(by_rate);
  const double typical = by_rate[(by_rate.size() - 1) / 2].first;
  const auto [worst, rank] = by_rate.back();
  if (worst < kMinSlowness * typical) return std::nullopt;

  double longest_s = 0;
  for (const RankTiming& timing : timings)
    longest_s = std::max(longest_s, timing.micro_batches * timing.cost_s);
  const double excess_s = std::clamp(longest_s - even_count_ * most_flops * typical, 0.0,
                                     step_s * (1 - typical / worst));
  return Straggler{
      .rank = rank, .slowness = worst / typical, .slowdown = step_s / (step_s - excess_s)};
}

std::optional<Straggler> StragglerDetector::observe(std::span<const RankTiming> timings,
                                                    double step_s, double seconds) {
  const std::optional<Straggler> found = find(timings, step_s);
  if (!found || found->rank != suspect_.rank) suspect_s_ = 0;
  if (!found) return std::nullopt;
  const bool is_first_interval = suspect_s_ == 0;
  suspect_s_ += seconds;
  const double weight = seconds / suspect_s_;
  suspect_ = {.rank = found->rank,
              .slowness = suspect_.slowness + weight * (found->slowness - suspect_.slowness),
              .slowdown = suspect_.slowdown + weight * (found->slowdown - suspect_.slowdown)};
  if (is_first_interval || suspect_s_ < wait_s_) return std::nullopt;
  suspect_s_ = 0;
  return suspect_;
}

}  // namespace grappe
