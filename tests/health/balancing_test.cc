// Tests the load balancer and the straggler detector on synthetic timings.
#include <gmock/gmock.h>

#include "health/policies/load_balancer.h"
#include "health/policies/straggler_detector.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

using Counts = std::vector<int>;

double step_time(const Counts& counts, const std::vector<double>& costs) {
  double longest = 0;
  for (size_t i = 0; i < costs.size(); ++i) longest = std::max(longest, counts[i] * costs[i]);
  return longest;
}

// Returns how often the micro-batch counts changed.
int run_laps(LoadBalancer& balancer, double seconds, const std::vector<double>& costs,
             Dice* noise = nullptr) {
  int moves = 0;
  for (int interval = 0; interval < seconds * 2; ++interval) {
    std::vector<double> seen = costs;
    for (double& cost : seen) cost *= noise != nullptr ? noise->between(80, 120) / 100.0 : 1;
    moves += balancer.observe({0.5, step_time(balancer.micro_batch_counts(), seen), seen}) ? 1 : 0;
  }
  return moves;
}

TEST(Balancing, WorkLeavesASlowRankAndComesBack) {
  LoadBalancer balancer(8, 2);
  EXPECT_EQ(run_laps(balancer, 30, {1, 1}), 0);
  EXPECT_EQ(run_laps(balancer, 2, {1, 3}), 1);
  EXPECT_EQ(balancer.micro_batch_counts(), (Counts{6, 2}));
  EXPECT_EQ(run_laps(balancer, 60, {1, 3}), 0);
  EXPECT_EQ(run_laps(balancer, 2, {1, 1}), 1);
  EXPECT_EQ(balancer.micro_batch_counts(), (Counts{4, 4}));
}

TEST(Balancing, ItComesNearTheBestOfAllSplits) {
  Dice dice(1);
  for (int draw = 0; draw < 200; ++draw) {
    const int count = dice.between(4, 30);
    const std::vector<double> costs = {dice.between(10, 50) * 0.1, dice.between(10, 50) * 0.1, 1};
    double best = INFINITY;
    for (int a = 1; a < count; ++a) {
      for (int b = 1; a + b < count; ++b)
        best = std::min(best, step_time({a, b, count - a - b}, costs));
    }
    LoadBalancer balancer(count, 3);
    run_laps(balancer, 3, costs);
    const Counts& counts = balancer.micro_batch_counts();
    EXPECT_EQ(counts[0] + counts[1] + counts[2], count);
    EXPECT_GE(std::ranges::min(counts), 1);
    EXPECT_LE(step_time(counts, costs), best * 1.07);
  }
}

TEST(Balancing, NoiseHiccupsAndASeesawDoNotMakeItFlap) {
  Dice dice(2);
  LoadBalancer steady(32, 2);
  EXPECT_LE(run_laps(steady, 3600, {1, 1}, &dice), 12) << "in an hour";

  LoadBalancer hiccups(8, 2);
  LoadBalancer seesaw(8, 2);
  int moves = 0;
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(run_laps(hiccups, 1, {1, 9}) + run_laps(hiccups, 5, {1, 1}), 0);
    moves += run_laps(seesaw, 3, {1, 3}) + run_laps(seesaw, 3, {3, 1});
  }
  EXPECT_LE(moves, 20) << "of 200 changes";
}

TEST(Balancing, AGroupInLockStepMovesAsOneWithItsMostFirst) {
  LoadBalancer balancer(17, 4, 2);
  run_laps(balancer, 2, {1, 3, 1, 1});
  EXPECT_EQ(balancer.micro_batch_counts(), (Counts{2, 2, 7, 6}));
}

TEST(Stragglers, OneIsNamedOnceItHasStayedSlow) {
  StragglerDetector detector(10, 4);
  const auto interval = [&](double cost_s, int count) {
    const std::vector<StragglerDetector::RankTiming> paces = {{1, 5, 8 - count},
                                                              {cost_s, 5, count}};
    return detector.observe(paces, std::max(8.0 - count, cost_s * count), 1);
  };
  for (int i = 0; i < 100; ++i) EXPECT_FALSE(interval(i % 9 == 0 ? 1.3 : 3, 4));
  interval(1, 4);
  for (const auto& [count, slowdown] : {std::pair(4, 3.0), {2, 1.5}}) {
    for (int i = 0; i < 9; ++i) EXPECT_FALSE(interval(3, count));
    const Straggler straggler = interval(3, count).value();
    EXPECT_EQ(straggler.rank, 1);
    EXPECT_NEAR(straggler.slowness, 3, 1e-9);
    EXPECT_NEAR(straggler.slowdown, slowdown, 1e-9);
  }
}

TEST(Stragglers, AStageWithMoreWorkIsNone) {
  StragglerDetector detector(1, 4);
  const std::vector<StragglerDetector::RankTiming> paces = {{0.5, 0, 4}, {1, 10, 4}, {3, 30, 4}};
  for (int i = 0; i < 10; ++i) EXPECT_FALSE(detector.observe(paces, 12, 1));
}

}  // namespace
}  // namespace grappe::test
