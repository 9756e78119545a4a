// Tests the power governor against simulated GPUs with noisy, lagging sensors.
#include "health/policies/power_governor.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/samples.h"

namespace grappe::test {
namespace {

constexpr double kIdleWatts = 70;
constexpr double kBusyWatts = 600;  // more, at full activity
constexpr double kAmbient = 30;

// Machines of one GPU each, which always have work. Power is read a tick late and with noise, and
// temperatures in whole degrees.
class SimulatedCluster {
 public:
  struct Gpu {
    double celsius_per_watt;
    double celsius = kAmbient + kIdleWatts * celsius_per_watt;
    double watts = kIdleWatts;
    double activity = 0;
    double share = 0;
  };

  SimulatedCluster(const PowerSection& limits, const std::vector<double>& cooling, double lag_s)
      : budget_w(limits.budget_w), lag_s_(lag_s) {
    for (const double celsius_per_watt : cooling) {
      gpus.push_back({celsius_per_watt});
      gpus.back().share = 1.0 / static_cast<double>(cooling.size());
      governors_.emplace_back(limits, 1);
    }
    tick();
    has_work = true;
  }

  // Returns the mean power of each second.
  std::vector<double> run(int seconds) {
    std::vector<double> watts(seconds);
    for (int i = 0; i < 10 * seconds; ++i) {
      tick();
      for (const Gpu& gpu : gpus) watts[i / 10] += gpu.watts / 10;
      if (i % 5 == 4 && budget_w > 0) distribute_budget();
    }
    return watts;
  }

  std::vector<Gpu> gpus;
  double budget_w;
  bool has_work = false;
  double hottest = 0;

 private:
  void tick() {
    for (size_t i = 0; i < gpus.size(); ++i) {
      Gpu& gpu = gpus[i];
      const PowerGovernor::Zone zone{true, gpu.watts * dice_.between(95, 105) / 100,
                                     std::floor(gpu.celsius + 0.5), gpu.activity,
                                     has_work && gpu.activity < 1};
      gpu.activity = has_work ? governors_[i].duty(0) : 0;
      governors_[i].observe(std::array{zone}, 0.1, budget_w, gpu.share);
      gpu.watts = kIdleWatts + kBusyWatts * gpu.activity;
      gpu.celsius += (kAmbient + gpu.celsius_per_watt * gpu.watts - gpu.celsius) * 0.1 / lag_s_;
      hottest = std::max(hottest, gpu.celsius);
    }
  }

  void distribute_budget() {
    std::vector<PowerClaim> claims;
    claims.reserve(gpus.size());
    for (size_t i = 0; i < gpus.size(); ++i) {
      claims.push_back(
          {gpus[i].watts, governors_[i].power_duty(), governors_[i].wants_power(), gpus[i].share});
    }
    const std::vector<double> shares = share_budget(claims, budget_w);
    for (size_t i = 0; i < gpus.size(); ++i) gpus[i].share = shares[i];
  }

  double lag_s_;
  std::vector<PowerGovernor> governors_;
  Dice dice_{1};
};

void expect_all_near(const std::vector<double>& watts, double wanted) {
  for (const double each : watts) EXPECT_NEAR(each / wanted, 1, 0.05);
}

TEST(Governing, ItHoldsABudgetThatChanges) {
  SimulatedCluster cluster({.budget_w = 800}, {0.05, 0.05}, 10);
  EXPECT_LT(std::ranges::max(cluster.run(6)), 800 * 1.05);
  expect_all_near(cluster.run(30), 800);
  for (const double budget_w : {400, 1200}) {
    cluster.budget_w = budget_w;
    cluster.run(5);
    expect_all_near(cluster.run(30), budget_w);
  }
  cluster.budget_w = 0;
  cluster.run(1);
  EXPECT_EQ(cluster.gpus[0].activity, 1);
}

TEST(Governing, ItHoldsATemperatureWhateverTheCoolersLag) {
  for (const double lag_s : {1, 2, 3, 5, 10, 20, 60}) {
    SimulatedCluster cluster({.max_temperature_c = 75}, {0.12, 0.05}, lag_s);
    cluster.run(200);
    EXPECT_LT(cluster.hottest, 77) << lag_s;
    EXPECT_GT(cluster.gpus[0].celsius, 73) << lag_s;
    EXPECT_EQ(cluster.gpus[1].activity, 1);
  }
}

// The hot one can take 375 W, so even shares would leave a tenth of the budget unused.
TEST(Governing, WhatAHotMachineCannotUseGoesToTheOthers) {
  SimulatedCluster cluster({.budget_w = 1600, .max_temperature_c = 75}, {0.12, 0.05, 0.05}, 5);
  cluster.run(30);
  expect_all_near(cluster.run(60), 1600);
  EXPECT_LT(cluster.hottest, 77);
  EXPECT_NEAR(cluster.gpus[1].activity, cluster.gpus[2].activity, 0.05);
}

TEST(Governing, PowerRampsAtTheStartAfterAPauseAndAtACut) {
  SimulatedCluster cluster({.ramp_w_per_s = 100}, {0.05, 0.05}, 10);
  const auto expect_ramp = [&](double to_w) {
    const std::vector<double> watts = cluster.run(20);
    for (size_t i = 1; i < watts.size(); ++i) EXPECT_LT(std::abs(watts[i] - watts[i - 1]), 125);
    EXPECT_NEAR(watts.back() / to_w, 1, 0.05);
    return watts.front();
  };
  const double full_w = 2 * (kIdleWatts + kBusyWatts);
  EXPECT_LT(expect_ramp(full_w), 2 * kIdleWatts + 150);
  cluster.has_work = false;
  cluster.run(3);
  cluster.has_work = true;
  EXPECT_LT(expect_ramp(full_w), 2 * kIdleWatts + 150);
  cluster.budget_w = 400;
  EXPECT_GT(expect_ramp(400), full_w - 150);
}

TEST(Governing, ASensorThatFallsSilentIsNotTakenForZero) {
  PowerGovernor governor({.budget_w = 100, .max_temperature_c = 50}, 1);
  for (int i = 0; i < 50; ++i)
    governor.observe(std::array{PowerGovernor::Zone{true, {}, {}, 0.05, true}}, 0.1, 100, 1);
  EXPECT_EQ(governor.duty(0), kLeastDuty);
}

}  // namespace
}  // namespace grappe::test
