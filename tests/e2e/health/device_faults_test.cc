// Tests how a run and `grappe doctor` handle faulty and slow GPUs: Xid and ECC events, crashes and
// stragglers.
#include <csignal>

#include "e2e/health/fake_gpus.h"

namespace grappe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(FakeGpus, XidAndEccEventsDrainTheDevice) {
  set_file(0, "ecc", 2);  // from before the run
  const Words command = on_gpus_without_end({"parallel.shard=none"}, 3);
  Process run(at(""), command, on_gpus());
  await_training(3);
  set_file(2, "xid", 13);  // an application error, not a hardware fault
  await([&] { return file_of(2, "xid").empty(); });
  set_file(1, "xid", 79);
  EXPECT_EQ(await_event("recovery", "gpu1 on .* is quarantined: Xid 79").at("steps_lost"), 0);
  await_training(2);
  set_file(0, "ecc", 3);
  await_event("recovery", "gpu0 on .* uncorrectable ECC");
  await_training(1);
  await([&] { return !events("r", "checkpoint").empty(); });
  EXPECT_THAT(quarantined(), ElementsAre("gpu1", "gpu0"));

  set_file(2, "xid", 48);
  const Outcome outcome = run.wait();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("error: gpu2 .*Xid 48.*no other device"));
  expect_refusal(command, "grappe quarantine r --clear", on_gpus());
  succeed({"quarantine", "r", "--clear", "all"});
  Process resumed(at(""), command, on_gpus());
  await_training(3);
  succeed({"stop", "r"});
  expect_undisturbed();
}

TEST_F(FakeGpus, AContainedXidRestartsItsWorkerAndQuarantinesNothing) {
  Process run(at(""), on_gpus_without_end({"parallel.shard=none", "health.max_crashes=1"}, 2),
              on_gpus());
  await_training(2);
  set_file(1, "xid", 94);
  EXPECT_EQ(await_event("recovery", "worker 1 .* Xid 94").at("workers"), 2);
  await_training(2);
  succeed({"stop", "r"});
  EXPECT_THAT(quarantined(), testing::IsEmpty());
  expect_undisturbed();
}

TEST_F(FakeGpus, RepeatedCrashesQuarantineADeviceAndKillsDoNot) {
  Process run(at(""), on_gpus_without_end({"health.max_crashes=2"}, 2), on_gpus());
  for (size_t kills = 0; kills < 2; ++kills) {
    await_training(2);
    ::kill(pid_of(0), SIGKILL);
    await([&] { return events("r", "recovery").size() > kills; });
  }
  set_file(1, "crash", SIGSEGV);
  await_event("quarantine", "crashed 2 times.*signal 11");
  await_training(1);
  succeed({"stop", "r"});
  EXPECT_THAT(quarantined(), ElementsAre("gpu1"));
  expect_undisturbed();
}

TEST_F(FakeGpus, WorkLeavesASlowGpuAndComesBack) {
  const Words settings = {"train.batch=8", "train.micro_batch=1"};
  for (const int gpu : {0, 1}) set_file(gpu, "slow", 300);
  Process run(at(""), on_gpus_without_end(settings, 2), on_gpus());
  await_figure(1, "micro_batches", [](const Json& count) { return count == 4; });
  set_file(1, "slow", 3000);
  await_figure(1, "micro_batches", [](const Json& count) { return count < 3; });
  set_file(1, "slow", 300);
  await_figure(1, "micro_batches", [](const Json& count) { return count == 4; });
  succeed({"stop", "r"});
  EXPECT_GE(events("r", "rebalance").size(), 2);
  expect_undisturbed(settings);
}

TEST_F(FakeGpus, InLockStepASlowGpuIsDropped) {
  set_file(0, "slow", 5000);
  Process run(at(""), on_gpus_without_end({"parallel.shard=all", "health.replace_after_s=1"}, 2),
              on_gpus());
  const Json waiting = await_figure(1, "peer_wait_s", [](const Json& s) { return s > 0.1; });
  EXPECT_GT(waiting.at("peer_wait_s"), waiting.at("compute_s"));
  EXPECT_EQ(await_event("resize", "gpu0 on .* is evicted: worker 0 takes").at("steps_lost"), 0);
  await_training(1);
  EXPECT_THAT(succeed({"status", "r"}).out, HasSubstr("evicted as slow: gpu0"));
  remove_file(0, "slow");
  succeed({"resize", "r", "4"});
  succeed({"stop", "r"});
  EXPECT_THAT(quarantined(), testing::IsEmpty());
  expect_undisturbed();
}

TEST_F(FakeGpus, TheDoctorNamesWhatIsWrongAndItsRemedy) {
  for (const int gpu : {2, 3}) std::filesystem::remove(at(fmt::format("gpus/gpu{}", gpu)));
  set_file(0, "celsius", 91);
  set_file(0, "reasons", 0x21);
  set_file(1, "wrong", 20);
  const Outcome outcome = grappe({"doctor", "--json"}, on_gpus());
  EXPECT_EQ(outcome.code, 1);
  const Json report = Json::parse(outcome.out);
  EXPECT_EQ(report.at("verdict"), "sick");
  const Json& hot = report.at("devices").at(0);
  EXPECT_EQ(hot.at("ops_wrong"), Json::array());
  EXPECT_EQ(hot.at("memory_is_sound"), true);
  EXPECT_EQ(hot.at("temperature_c"), 91);
  EXPECT_EQ(hot.at("watts"), nullptr);
  EXPECT_THAT(
      to_text(report.at("findings")),
      testing::ContainsRegex("cooling.*gpu0 slows itself down .heat.*replaced.*gpu1 computes "
                             "wrongly: linear_weight_gradient"));
}

TEST_F(Project, TheDoctorFindsThisProcessorSound) {
  const std::string report = succeed({"doctor", "run.toml"}, {{"GRAPPE_SYSFS=nowhere"}}).out;
  EXPECT_THAT(report, HasSubstr("in fp32 and in bf16, 0 wrong"));
  EXPECT_THAT(report, HasSubstr("power unknown, temperature unknown"));
  EXPECT_THAT(report, testing::ContainsRegex("writes [0-9.]+ .B/s"));
  EXPECT_FALSE(std::filesystem::exists(at("runs")));
  expect_refusal({"doctor", "--machines", "2"}, "needs --store");
}

}  // namespace
}  // namespace grappe::test
