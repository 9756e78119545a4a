// Stores only losses and failures, and recomputes from them which trials reach each round.
#include "launch/sweep/successive_halving.h"

#include <algorithm>
#include <numeric>

#include "base/range.h"

namespace grappe::sweep {
namespace {

constexpr int kSweepVersion = 1;

}  // namespace

SuccessiveHalving::SuccessiveHalving(std::vector<Trial> trials, int factor)
    : trials_(std::move(trials)), factor_(factor) {
  for (int64_t left = std::ssize(trials_); factor > 1 && left >= factor; left /= factor) ++rounds_;
}

int64_t SuccessiveHalving::last_step(size_t trial, int round) const {
  int64_t step = trials_.at(trial).steps;
  for (int later = round + 1; later < rounds_; ++later) step = ceil_div(step, factor_);
  return step;
}

std::vector<size_t> SuccessiveHalving::pending() const {
  std::vector<size_t> candidates(trials_.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  size_t survivors = trials_.size();
  for (size_t round = 0; std::cmp_less(round, rounds_); ++round) {
    std::vector<size_t> unfinished;
    std::ranges::copy_if(candidates, std::back_inserter(unfinished), [&](size_t i) {
      return trials_[i].losses.size() == round && trials_[i].failure.empty();
    });
    if (!unfinished.empty()) return unfinished;
    std::erase_if(candidates, [&](size_t i) { return trials_[i].losses.size() <= round; });
    std::ranges::sort(candidates, {},
                      [&](size_t i) { return std::pair(trials_[i].losses[round], i); });
    // A trial that fails in the next round is replaced by the next best.
    survivors /= factor_;
    size_t kept = 0;
    for (size_t healthy = 0; kept < candidates.size() && healthy < survivors; ++kept) {
      const Trial& trial = trials_[candidates[kept]];
      const bool fails_next_round = trial.losses.size() == round + 1 && !trial.failure.empty();
      if (!fails_next_round) ++healthy;
    }
    candidates.resize(kept);
  }
  return {};
}

std::vector<size_t> SuccessiveHalving::ranking() const {
  std::vector<size_t> order(trials_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    const Trial& trial = trials_[i];
    return std::tuple(!trial.failure.empty(), -std::ssize(trial.losses),
                      trial.losses.empty() ? 0 : trial.losses.back());
  });
  return order;
}

void SuccessiveHalving::add_failure(size_t trial, std::string reason, bool has_diverged) {
  trials_.at(trial).failure = std::move(reason);
  trials_.at(trial).has_diverged = has_diverged;
}

Json SuccessiveHalving::to_json() const {
  Json trials = Json::array();
  for (const Trial& trial : trials_) {
    trials.push_back({{"settings", trial.settings},
                      {"steps", trial.steps},
                      {"losses", trial.losses},
                      {"failure", trial.failure},
                      {"diverged", trial.has_diverged}});
  }
  return {{"format_version", kSweepVersion}, {"halving", factor_}, {"trials", trials}};
}

void SuccessiveHalving::resume(const Json& stored) {
  if (member(stored, "format_version") != kSweepVersion)
    reject("it is of another version, which a newer Grappe reads");
  const Json& before = stored.at("trials");
  if (stored.at("halving") != factor_) reject("--halving was {}", to_text(stored["halving"]));
  if (before.size() != trials_.size()) reject("it has {} trials", before.size());
  size_t furthest = 0;
  for (size_t i = 0; i < trials_.size(); ++i) {
    const Json& old = before[i];
    Trial& trial = trials_[i];
    if (old.at("settings") != Json(trial.settings) || old.at("steps") != trial.steps) {
      reject("its trial {} has {} and {} steps", i + 1, to_text(old["settings"]),
             to_text(old["steps"]));
    }
    trial = {.settings = trial.settings,
             .steps = trial.steps,
             .losses = old.at("losses"),
             .failure = old.at("failure"),
             .has_diverged = old.at("diverged")};
    furthest = std::max(furthest, trial.losses.size() + (trial.failure.empty() ? 0 : 1));
  }
  for (Trial& trial : trials_) {
    if (!trial.has_diverged && trial.losses.size() + 1 == furthest) trial.failure.clear();
  }
}

}  // namespace grappe::sweep
