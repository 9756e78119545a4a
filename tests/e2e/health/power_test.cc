// Tests power budgets and temperature limits end to end. The sensor readings here are constant,
// whatever the workers do; the unit tests and the benchmarks close the loop through a simulated
// thermal plant.
#include <csignal>

#include "e2e/health/fake_gpus.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

TEST_F(LiveRun, WithoutSensorsAllIsUnknownAndLimitsAreRefused) {
  const ProcessOptions blind{on_slow_disk().environment + Words{"GRAPPE_SYSFS=nowhere"}};
  expect_refusal(train("r", {"power.budget_w=50"}), "the power of the processor is unknown", blind);
  expect_refusal(train("r", {"power.max_temperature_c=80"}), "fix GRAPPE_SYSFS", blind);
  expect_refusal(train("r", {"power.set_gpu_limits=true"}), "use no GPU", blind);
  expect_refusal(train("r", {"power.budget_w=0"}), R"("none" or a number above 0)");
  EXPECT_FALSE(std::filesystem::exists(at("r")));

  Process run(at(""), endless({}, 2), blind);
  await_training(2);
  const Json now = status();
  for (const char* key : {"watts", "temperature_c", "throttling"})
    EXPECT_EQ(now.at("workers").at(1).at(key), nullptr);
  EXPECT_GT(now.at("workers").at(1).at("compute_s"), 0);
  EXPECT_EQ(now.at("joules_per_token"), nullptr);
  EXPECT_FALSE(lines("r/metrics.jsonl").back().contains("watts"));
  EXPECT_THAT(succeed({"status", "r"}).out,
              testing::ContainsRegex("micro-batch .\nnetwork +shared memory, measured"));
  expect_refusal({"power", "r", "50"}, "has no power sensor");
  expect_refusal({"power", "r", "5kW"}, "a number of watts");
}

TEST_F(FakeGpus, AProcessorOverItsBudgetRestsUntilTheBudgetIsLifted) {
  make_folders(at("sys/class/hwmon/hwmon0"));
  write_file_atomically(at("sys/class/hwmon/hwmon0/name"), "zenpower\n");
  write_file_atomically(at("sys/class/hwmon/hwmon0/power1_input"), "80000000\n");
  const Words settings = {"train.batch=56"};  // it computes for far more than 5% of a step
  Process run(at(""), endless(settings, 2),
              {on_slow_disk().environment + Words{"GRAPPE_SYSFS=sys"}});
  EXPECT_EQ(await_figure(1, "watts", [](const Json& w) { return w == 40; }).at("rest_s"), 0);
  await([&] { return status()["watts"] == 80; });
  const Json line = lines("r/metrics.jsonl").back();
  EXPECT_NEAR(line.at("joules_per_token").get<double>() * 56 * 16 / line.at("step_s").get<double>(),
              80, 1);

  succeed({"power", "r", "20"});
  EXPECT_EQ(status()["power_budget_w"], 20);
  await_figure(1, "duty", [](const Json& duty) { return duty == 0.05; });
  await([&] {  // waiting for a throttled peer counts as idle time, so only one may show rest_s
    const Json workers = status()["workers"];
    return std::ranges::any_of(workers, [](const Json& one) { return member(one, "rest_s") > 0; });
  });
  succeed({"power", "r", "none"});
  await_figure(1, "duty", [](const Json& duty) { return duty == 1; });
  EXPECT_EQ(events("r", "budget").at(0).at("watts"), 20);
  succeed({"stop", "r"});
  expect_undisturbed(settings);
}

TEST_F(FakeGpus, AHotGpuRestsAndGivesWorkAway) {
  const Words settings = {"train.batch=8", "train.micro_batch=1"};
  set_file(0, "celsius", 50);
  set_file(1, "celsius", 90);
  set_file(0, "reasons", 1);  // only idle
  set_file(1, "reasons", 0x40);
  Process run(at(""), on_gpus_without_end(settings + Words{"power.max_temperature_c=80"}, 2),
              on_gpus());
  const Json hot = await_figure(1, "micro_batches", [](const Json& count) { return count == 1; });
  EXPECT_EQ(hot.at("temperature_c"), 90);
  EXPECT_EQ(hot.at("throttling"), "heat");
  const Json cool = status().at("workers").at(0);
  EXPECT_EQ(cool.at("duty"), 1);
  EXPECT_EQ(cool.at("throttling"), "none");
  succeed({"stop", "r"});
  expect_undisturbed(settings);
}

TEST_F(FakeGpus, GpuLimitsAreSetOnlyOnRequestAndAreRestoredEvenAfterAKill) {
  for (const int gpu : {0, 1, 2}) {
    set_file(gpu, "power_mw", 100'000);
    set_file(gpu, "limit_mw", 650'000);
  }
  const auto limits = [&] {
    return file_of(0, "limit_mw") + " " + file_of(1, "limit_mw") + " " + file_of(2, "limit_mw");
  };
  const Words setting = on_gpus_without_end({"power.budget_w=600", "power.set_gpu_limits=true"}, 2);
  set_file(1, "locked", 1);
  expect_refusal(setting, "Insufficient Permissions", on_gpus());
  remove_file(1, "locked");
  for (const int signal : {SIGTERM, SIGKILL}) {
    Process run(at(""), setting, on_gpus());
    await([&] { return limits() == "300000 300000 650000"; });
    ::kill(run.pid(), signal);
    run.wait();
    EXPECT_EQ(limits(), signal == SIGKILL ? "300000 300000 650000" : "650000 650000 650000");
  }
  Process run(at(""), on_gpus_without_end({"power.budget_w=600"}, 2), on_gpus());
  await_training(2);
  EXPECT_THAT(run.errors(), HasSubstr("power limit back to 650 W"));
  EXPECT_EQ(limits(), "650000 650000 650000");
}

}  // namespace
}  // namespace grappe::test
