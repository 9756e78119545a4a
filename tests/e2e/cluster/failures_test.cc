// Tests that a run on several machines survives killed and stopped processes, lost machines and
// network partitions.
#include <csignal>

#include "e2e/cluster/testbed.h"

namespace grappe::test {
namespace {

TEST_F(Cluster, AShardedRunSurvivesACrashedAKilledAndAStoppedWorker) {
  settings = {"parallel.shard=all"};
  start_run({2, 2});
  await_training(4);
  ::kill(pid_of(2), SIGABRT);
  EXPECT_EQ(await_event("recovery", "worker 2 on m2").at("source"), "snapshot");
  await_training(4);
  // Its state outlasts it, unless the kill falls into an update.
  ::kill(pid_of(3), SIGKILL);
  EXPECT_THAT(await_event("recovery", "worker 3 on m2 was ended by signal 9").at("source"),
              testing::AnyOf("replica", "snapshot"));
  await_training(4);
  const pid_t stopped = pid_of(0);
  ::kill(stopped, SIGSTOP);
  await_event("recovery", fmt::format("worker 0 on m. .process {}. is stuck", stopped));
  await_training(4);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, APipelineSurvivesAKilledAndAStoppedAgent) {
  settings = {"parallel.pipeline=2"};
  start_run({2, 2, 2});
  await_training(6);
  ::kill(agent("m2").pid(), SIGKILL);
  await_exit("m2");
  EXPECT_EQ(await_event("recovery", "the machine m2 is lost").at("source"), "snapshot");
  await_training(4);
  ::kill(agent("m3").pid(), SIGSTOP);
  await_event("recovery", "the machine m3 is lost");
  await_training(2);
  ::kill(agent("m3").pid(), SIGCONT);
  await_training(4);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, ATensorRunSurvivesALostAndAStoppedMachine) {
  settings = {"parallel.tensor=2", "parallel.shard=none"};
  start_run({2, 2, 2});
  await_training(6);
  lose_machine("m3");
  const Json event = await_event("recovery", "the machine m3 is lost");
  EXPECT_EQ(event.at("source"), "replica");
  EXPECT_EQ(event.at("steps_lost"), 0);
  await_training(4);
  signal_machine("m2", SIGSTOP);
  await_event("recovery", "the machine m2 is lost");
  await_training(2);
  signal_machine("m2", SIGCONT);
  await_training(4);
  stop_run();
  expect_undisturbed(settings, 2);
}

TEST_F(Cluster, LosingTheFirstMachineIsLikeLosingAnyOther) {
  start_run({1, 1, 1});
  await_training(3);
  lose_machine("m1");
  EXPECT_EQ(await_event("recovery", "the machine m1 is lost").at("source"), "snapshot");
  await_training(2);
  const std::string leader = status()["workers"][0]["host"];
  signal_machine(leader, SIGSTOP);
  await_event("recovery", "the machine " + leader + " is lost");
  await_training(1);
  signal_machine(leader, SIGCONT);
  await_training(2);
  stop_run();
  expect_undisturbed();
}

// The leader has all the workers, so it keeps training while it is cut off, and can still reach the
// run directory.
TEST_F(Cluster, AGenerationThatIsCutOffCannotWriteAndItsMachineComesBack) {
  settings = {"cluster.max_workers=1", "checkpoint.every=20"};
  start_run({1, 1});
  await_training(1);
  set_link("m1", false);
  EXPECT_EQ(await_event("recovery", "the machine m1 is lost").at("source"), "disk");
  await_training(1);
  set_link("m1", true);
  await_machines(2);
  succeed({"resize", "r", "2"});
  await_training(2);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, APartitionHeals) {
  settings = {"parallel.pipeline=2", "parallel.schedule=zero-bubble"};
  start_run({1, 1, 1, 1});
  await_training(4);
  for (const char* host : {"m2", "m4"}) set_link(host, false);
  await_event("recovery", "is lost");
  await_training(2);
  for (const char* host : {"m2", "m4"}) set_link(host, true);
  await_training(4);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, APartitionThatTheStoreCannotSeeIsFoundAndNamed) {
  start_run({1, 1});
  await_training(2);
  run_on("m2", {"ip", "route", "add", "blackhole", "10.77.0.1"});
  await_event("failure", "has waited for a peer|is cut off");
  await_outage("network");
  const Outcome outcome = await_exit("m2");
  EXPECT_EQ(outcome.code, 69);
  EXPECT_THAT(outcome.err,
              testing::ContainsRegex("error: .*10.77.0.1.*interface eth0 .10.77.0.2."));
  await_training(1);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, APartitionBetweenStepsIsFound) {
  settings = {"checkpoint.every=2"};
  start_run({1, 1});
  await_training(2);
  // While one save is held, the workers wait for it where the next is due, between two steps.
  hold_disk();
  await_held_sync();
  await([&] { return status()["step_age_s"] > 1; });
  run_on("m2", {"ip", "route", "add", "blackhole", "10.77.0.1"});
  release_disk();
  await_event("failure", "has waited for a peer|is cut off");
  run_on("m2", {"ip", "route", "del", "blackhole", "10.77.0.1"});
  await_training(2);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, TrainingGoesOnWithoutAMemberOfEtcdAndWithoutAllOfIt) {
  settings = {"cluster.timeout_s=5"};
  start_run({1, 1});
  await_training(2);
  const auto revision = [&] {
    return Json::parse(etcdctl({"get", "none", "-w", "json"}).out).at("header").at("revision");
  };
  const Json settled = revision();
  await_training(2);
  EXPECT_EQ(revision(), settled) << "a healthy run writes to the store";

  for (const int index : {1, 2}) {
    kill_etcd_member(index);
    ::kill(pid_of(index - 1), SIGKILL);
    await_event("recovery", fmt::format("worker {} on", index - 1));
    start_etcd_member(index);
    await([&] { return etcdctl({"endpoint", "health"}).code == 0; });
  }
  await_training(2);
  for (const int index : {1, 2, 3}) kill_etcd_member(index);
  await([&] { return status()["reason"] == "the store does not answer"; });
  await_training(2);
  ::kill(pid_of(1), SIGSEGV);
  start_etcd();
  await_event("recovery", "signal 11");
  await_training(2);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, ASecondFailureDuringRecoveryIsSurvived) {
  settings = {"parallel.shard=all", "checkpoint.every=1h"};
  start_run({1, 1, 1});
  await_training(3);
  const pid_t victim = pid_of(1);
  const Json generation = status()["generation"];
  hold_disk();  // rank 0 syncs the metrics before it trains again
  ::kill(victim, SIGKILL);
  await([&] { return status()["generation"] > generation && status()["workers"].size() == 3; });
  lose_machine("m3");
  await_event("failure", "the machine m3 is lost");
  release_disk();
  EXPECT_THAT(await_event("recovery", "signal 9.*the machine m3 is lost").at("source"),
              testing::AnyOf("snapshot", "replica"));
  await_training(2);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, AFailureDuringACheckpointLeavesNoHalfOfIt) {
  settings = {"checkpoint.every=30", "checkpoint.keep=1000"};
  start_run({1, 1, 1});
  await_training(3);
  const auto is_writing_shards = [&] {
    std::error_code changing;
    for (std::filesystem::recursive_directory_iterator entry(at("r/generation"), changing), end;
         entry != end; entry.increment(changing)) {
      if (entry->path().extension() == ".safetensors") return true;
    }
    return false;
  };
  // Retries if the sync that is blocked is not one of a checkpoint's shards.
  await([&] {
    release_disk();
    await_training(3);
    hold_disk();
    await_held_sync();
    return is_writing_shards();
  });
  lose_machine("m2");
  await_event("failure", "the machine m2 is lost");
  release_disk();
  await_training(2);
  stop_run();
  for (const auto& entry : std::filesystem::directory_iterator(at("r/checkpoints")))
    succeed({"export", "r", "export", "--step", entry.path().filename().string().substr(5)});
  expect_undisturbed();
}

TEST_F(Cluster, AfterLosingEveryMachineItResumesFromDisk) {
  settings = {"checkpoint.every=20"};
  start_run({2, 1});
  await_training(3);
  await([&] { return !events("r", "checkpoint").empty(); });
  for (const char* host : {"m1", "m2"}) lose_machine(host);
  for (const char* host : {"m3", "m4"}) start(host, 1);
  await([&] { return events("r", "start").size() == 2; });
  await_training(2);
  EXPECT_GT(events("r", "start").back().at("step"), 0);
  stop_run();
  expect_undisturbed();
}

}  // namespace
}  // namespace grappe::test
