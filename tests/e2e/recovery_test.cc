// Tests fault tolerance on one machine: recovery from replicas, snapshots and checkpoints,
// resizing, and crash loops.
#include <csignal>
#include <thread>

#include "e2e/live_run.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

TEST_F(LiveRun, WithALiveReplicaAKillLosesNoStep) {
  Process run(at(""), endless({"parallel.shard=none", "parallel.pipeline=2"}, 4), on_slow_disk());
  for (size_t kills = 0; kills < 8; ++kills) {
    await_training(4);
    ::kill(pid_of(static_cast<int>(kills % 4)), SIGKILL);
    await([&] { return events("r", "recovery").size() > kills; });
  }
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);
  for (const Json& event : events("r", "recovery")) {
    EXPECT_THAT(event.at("cause"),
                testing::ContainsRegex("worker [0-3] on .* was ended by signal 9"));
    EXPECT_EQ(event.at("source"), "replica");
    EXPECT_EQ(event.at("steps_lost"), 0);
    EXPECT_GT(event.at("seconds"), 0);
  }
  expect_undisturbed();
}

// Rank 0 is held in its write of a step's metrics, so no worker is in the middle of an update.
TEST_F(LiveRun, AKilledWorkersShardIsTakenOverWhereItLies) {
  for (const int workers : {1, 3}) {
    std::filesystem::remove_all(at("r"));
    std::filesystem::remove_all(at("calm"));
    Process run(at(""), endless({"parallel.shard=all", "checkpoint.every=1h"}, workers),
                on_slow_disk());
    for (size_t kills = 0; kills < 3; ++kills) {
      await_training(workers);
      const pid_t victim = pid_of(0);
      write_file_atomically(at("stall"), "");
      await_held_sync();
      std::filesystem::remove(at("held"));
      ::kill(victim, SIGKILL);
      await([&] { return events("r", "failure").size() > kills; });
      std::filesystem::remove(at("stall"));
      await([&] { return events("r", "recovery").size() > kills; });
      std::filesystem::remove(at("held"));
    }
    succeed({"stop", "r"});
    for (const Json& event : events("r", "recovery")) {
      EXPECT_EQ(event.at("source"), "replica");
      EXPECT_EQ(event.at("steps_lost"), 0);
    }
    expect_undisturbed();
  }
}

TEST_F(LiveRun, TwentyWorkersRecoverAndResumeAsThirteenWithTheSameHash) {
  const Words wide = {"train.batch=40", "parallel.shard=optimizer", "parallel.pipeline=1",
                      "parallel.tensor=1"};
  for (const int workers : {20, 13}) {
    Process run(at(""), endless(wide, workers), on_slow_disk());
    await_training(workers);
    ::kill(pid_of(workers - 2), SIGKILL);
    await_event("recovery", fmt::format("worker {} ", workers - 2));
    succeed({"stop", "r"});
    EXPECT_EQ(run.wait().code, 75);
  }
  expect_undisturbed(wide);
}

// The leader reads no checkpoint of this size through, so a worker must find the damage.
TEST_F(Project, ALargeCheckpointIsVerifiedByItsReaders) {
  const Words large = {"model.config.vocab_size=250000", "data.eval=[]", "checkpoint.every=1",
                       "train.exact=true", "optimizer.schedule=constant"};
  succeed(train("r", large + Words{"train.steps=2"}, 2));
  ASSERT_GT(events("r", "checkpoint").back().at("bytes"), 64 << 20);
  File(at("r/checkpoints/step-00000002/shard-00001.safetensors"), File::Mode::update)
      .write_at(20'000'000, std::as_bytes(std::span("damage")));
  const Words three = large + Words{"train.steps=3"};
  EXPECT_THAT(succeed(train("r", three, 2)).err, HasSubstr("does not match its checksum"));
  EXPECT_EQ(events("r", "damaged_checkpoint").size(), 1);
  succeed(train("calm", three));
  EXPECT_EQ(losses("r"), losses("calm"));
}

// After a fault in its own code, a worker's memory is not trusted. ASan would report a SIGABRT.
TEST_F(LiveRun, ShardsComeFromASnapshotAndALoneWorkerFromDisk) {
  Process run(at(""), endless({"parallel.shard=all", "checkpoint.every=1h"}, 3), on_slow_disk());
  await_training(3);
  ::kill(pid_of(1), SIGILL);
  EXPECT_EQ(await_event("recovery", "worker 1").at("source"), "snapshot");
  succeed({"resize", "r", "1"});
  await_training(1);
  const Json reached = lines("r/metrics.jsonl").back().at("step");
  ::kill(pid_of(0), SIGILL);
  const Json from_start = await_event("recovery", "worker 0");
  EXPECT_EQ(from_start.at("source"), "initial");
  EXPECT_GE(from_start.at("steps_lost"), reached);
  await_training(1);
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);

  Process resumed(at(""), endless({}, 1), on_slow_disk());
  await_training(1);
  ::kill(pid_of(0), SIGSEGV);
  EXPECT_EQ(await_event("recovery", "signal 11").at("source"), "disk");
  succeed({"stop", "r"});
  expect_undisturbed();
}

TEST_F(LiveRun, DiLoCoRecoversToTheSameBits) {
  const Words meeting = {"train.exact=false", "parallel.sync_every=5", "train.steps=400"};
  Process run(at(""), endless(meeting, 2), on_slow_disk());
  await_training(2);
  hold_disk();  // so that it cannot finish first
  ::kill(pid_of(1), SIGKILL);
  await_event("recovery", "worker 1");
  release_disk();
  EXPECT_EQ(run.wait().code, 0);
  expect_undisturbed(meeting, 2);
}

TEST_F(LiveRun, ItGoesFrom2To5To1To3WorkersWithTheSameHash) {
  Process run(at(""), endless({}, 2), on_slow_disk());
  await_training(2);
  for (const int workers : {5, 1, 3}) {
    succeed({"resize", "r", std::to_string(workers)});
    const Json now = Json::parse(succeed({"status", "r", "--json"}).out);
    ASSERT_EQ(now.at("workers").size(), workers);
    EXPECT_EQ(now.at("workers").back().at("rank"), workers - 1);
    EXPECT_THAT(now.at("goodput").get<double>(), testing::AllOf(testing::Gt(0), testing::Lt(1)));
    await_training(workers);
    EXPECT_EQ(lines("r/metrics.jsonl").back().at("workers"), workers);
  }
  expect_refusal({"resize", "r", "999"}, "cannot have 999 workers");
  expect_refusal({"drain", "r", "elsewhere"}, "is no machine of this run");
  EXPECT_THAT(succeed({"status", "run.toml", "--set", "run.dir=r"}).out,
              HasSubstr("state    training"));
  Process watcher(at(""), {"status", "r", "--watch", "--json"});
  succeed({"drain", "r", status()["machines"][0]["host"]});
  EXPECT_EQ(run.wait().code, 75);
  EXPECT_THAT(watcher.wait().out, HasSubstr(R"("state":"stopped")"));
  expect_refusal({"resize", "r", "2"}, "is not live");

  EXPECT_EQ(events("r", "start").size(), 1);
  ASSERT_EQ(events("r", "resize").size(), 3);
  for (const Json& event : events("r", "resize")) EXPECT_EQ(event.at("steps_lost"), 0);
  expect_undisturbed();
}

TEST_F(LiveRun, AStoppedWorkerIsNamedAndASlowSaveIsNoFailure) {
  Process run(at(""), endless({"cluster.timeout_s=2", "checkpoint.every=10"}, 2), on_slow_disk());
  await_training(2);
  hold_disk();
  await_held_sync();
  std::this_thread::sleep_for(std::chrono::seconds(5));
  release_disk();
  await_training(2);
  EXPECT_THAT(events("r", "failure"), testing::IsEmpty());

  const pid_t stuck = pid_of(1);
  ::kill(stuck, SIGSTOP);
  await_event("recovery", fmt::format("worker 1 on .*process {}.* is stuck", stuck));
  succeed({"stop", "r"});
  expect_undisturbed();
}

TEST_F(LiveRun, AFailureInTheLastEvaluationDoesNotDropIt) {
  write_ids(at("long.npy"), learnable_ids(10'000'000, 101));
  const Words settings = {"data.eval=['long.npy']", "checkpoint.every=12"};
  Process run(at(""), train("r", settings, 2));
  await([&] { return !events("r", "checkpoint").empty(); });
  ::kill(pid_of(1), SIGKILL);
  EXPECT_EQ(await_event("recovery", "worker 1").at("step"), 12);
  ::kill(run.pid(), SIGTERM);
  const Outcome outcome = run.wait();
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.err, HasSubstr("the evaluation of step 12 is cut short"));

  succeed(train("r", settings + Words{"eval.samples=5"}));
  ASSERT_EQ(events("r", "eval").size(), 1);
  EXPECT_EQ(events("r", "eval")[0].at("step"), 12);
  EXPECT_THAT(succeed(train("r", settings)).err, HasSubstr("already at step 12"));
  EXPECT_EQ(losses("r").size(), 12);
}

TEST_F(LiveRun, ACrashLoopEndsTheRunWithItsCause) {
  // With narrow moments a worker's state ends with it, so no restart gets further.
  const Words settings = {"cluster.max_restarts=2", "checkpoint.every=1h", "train.steps=1000",
                          "optimizer.moments=bf16"};
  const Outcome outcome = grappe(
      train("r", settings), {{"LD_PRELOAD=" GRAPPE_WRITE_FAULTS, "FAULT=kill", "FAULT_AT=200"}});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err,
              testing::ContainsRegex("error: worker 0 .* signal 9.*cluster.max_restarts"));
  // Some writes are timed by the clock, so a restart may get a step further and reset the restart
  // count.
  EXPECT_GE(events("r", "recovery").size(), 2);
  EXPECT_THAT(outcome.err, HasSubstr("After 2 restarts without progress"));
  EXPECT_EQ(status()["state"], "failed");
}

TEST_F(LiveRun, AKilledRunShowsAsInterrupted) {
  Process run(at(""), endless({}, 2), on_slow_disk());
  await_training(2);
  ::kill(run.pid(), SIGKILL);
  await([&] { return status()["state"] == "interrupted"; });
  EXPECT_THAT(status()["workers"], testing::IsEmpty());
}

TEST_F(LiveRun, WrongClusterSettingsAreRefused) {
  expect_refusal(train("r", {"cluster.min_workers=3"}, 2), "Raise --workers");
  expect_refusal(train("r") + Words{"--store", "http://a:1"}, "is no URL such as etcd://");
  expect_refusal(train("r") + Words{"--store", ""}, "is no URL");
  expect_refusal(train("r") + Words{"--store", "etcd://me:word@a"}, "cluster.credentials");
  expect_refusal(train("r", {"parallel.tensor=3"}) + Words{"--store", "etcd://a"},
                 "key-value head");
  expect_refusal({"status", "nowhere"}, "is not a run directory");
  EXPECT_FALSE(std::filesystem::exists(at("r")));
}

}  // namespace
}  // namespace grappe::test
