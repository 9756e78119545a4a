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
class Hall {
 public:
  struct Gpu {
    double celsius_per_watt;
    double celsius = kAmbient + kIdleWatts * celsius_per_watt;
    double watts = kIdleWatts;
    double activity = 0;
    double share = 0;
  };

  Hall(const PowerSection& limits, const std::vector<double>& cooling, double lag_s)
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
      if (i % 5 == 4 && budget_w > 0) deal();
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

  void deal() {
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
  Hall hall({.budget_w = 800}, {0.05, 0.05}, 10);
  EXPECT_LT(std::ranges::max(hall.run(6)), 800 * 1.05);
  expect_all_near(hall.run(30), 800);
  for (const double budget_w : {400, 1200}) {
    hall.budget_w = budget_w;
    hall.run(5);
    expect_all_near(hall.run(30), budget_w);
  }
  hall.budget_w = 0;
  hall.run(1);
  EXPECT_EQ(hall.gpus[0].activity, 1);
}

TEST(Governing, ItHoldsATemperatureWhateverTheCoolersLag) {
  for (const double lag_s : {1, 2, 3, 5, 10, 20, 60}) {
    Hall hall({.max_temperature_c = 75}, {0.12, 0.05}, lag_s);
    hall.run(200);
    EXPECT_LT(hall.hottest, 77) << lag_s;
    EXPECT_GT(hall.gpus[0].celsius, 73) << lag_s;
    EXPECT_EQ(hall.gpus[1].activity, 1);
  }
}

// The hot one can take 375 W, so even shares would leave a tenth of the budget unused.
TEST(Governing, WhatAHotMachineCannotUseGoesToTheOthers) {
  Hall hall({.budget_w = 1600, .max_temperature_c = 75}, {0.12, 0.05, 0.05}, 5);
  hall.run(30);
  expect_all_near(hall.run(60), 1600);
  EXPECT_LT(hall.hottest, 77);
  EXPECT_NEAR(hall.gpus[1].activity, hall.gpus[2].activity, 0.05);
}

TEST(Governing, PowerRampsAtTheStartAfterAPauseAndAtACut) {
  Hall hall({.ramp_w_per_s = 100}, {0.05, 0.05}, 10);
  const auto expect_ramp = [&](double to_w) {
    const std::vector<double> watts = hall.run(20);
    for (size_t i = 1; i < watts.size(); ++i) EXPECT_LT(std::abs(watts[i] - watts[i - 1]), 125);
    EXPECT_NEAR(watts.back() / to_w, 1, 0.05);
    return watts.front();
  };
  const double full_w = 2 * (kIdleWatts + kBusyWatts);
  EXPECT_LT(expect_ramp(full_w), 2 * kIdleWatts + 150);
  hall.has_work = false;
  hall.run(3);
  hall.has_work = true;
  EXPECT_LT(expect_ramp(full_w), 2 * kIdleWatts + 150);
  hall.budget_w = 400;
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
