// Tests runs on several machines during outages of the network and of etcd, and on machines with
// missing devices or restricted permissions.
#include <csignal>

#include "checkpoint/run_directory.h"
#include "e2e/cluster/testbed.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

// No machine holds the whole state, and there is no checkpoint.
TEST_F(Cluster, MachinesThatCannotReachEachOtherHoldTheStateAndWait) {
  settings = {"parallel.shard=all", "checkpoint.every=1h", "cluster.max_restarts=2"};
  start_run({1, 1, 1});
  await_training(3);
  const pid_t worker = pid_of(1);
  const auto change_routes = [&](const char* verb) {
    for (const int from : {1, 2, 3}) {
      for (const int to : {from % 3 + 1, (from + 1) % 3 + 1})
        run_on(fmt::format("m{}", from),
               {"ip", "route", verb, "unreachable", fmt::format("10.77.0.{}", to)});
    }
  };
  change_routes("add");
  ::kill(worker, SIGKILL);
  await_outage("network");
  std::this_thread::sleep_for(std::chrono::seconds(8));
  change_routes("del");
  await_training(3);

  // Cuts the machines off from the store too, so that all their leases expire.
  for (const char* host : {"m1", "m2", "m3"}) set_link(host, false);
  await(
      [&] {
        return etcdctl({"get", "--prefix", "/grappe/", "--keys-only"}).out.find("members/") ==
               std::string::npos;
      },
      200);
  const size_t recoveries = events("r", "recovery").size();
  for (const char* host : {"m1", "m2", "m3"}) set_link(host, true);
  await([&] { return events("r", "recovery").size() > recoveries; });
  await_training(3);
  stop_run();
  for (const Json& event : events("r", "recovery")) EXPECT_NE(event.at("source"), "initial");
  expect_undisturbed();
}

TEST_F(Cluster, AWipedStoreLosesNoStepAndNoRequest) {
  settings = {"checkpoint.every=1h", "cluster.timeout_s=5"};
  start_run({1, 1, 1});
  succeed({"resize", "r", "2"});
  for (const bool loses_leases : {true, false}) {
    await_training(2);
    const Json generation = status()["generation"];
    if (loses_leases) {
      wipe_etcd();
    } else {
      ASSERT_EQ(etcdctl({"del", "--prefix", "/grappe/"}).code, 0);
    }
    await([&] { return status()["generation"] > generation; });
    await_training(2);
    await_machines(3);
  }
  EXPECT_EQ(status()["wanted_workers"], 2);
  stop_run();
  EXPECT_EQ(events("r", "start").size(), 1);
  for (const Json& event : events("r", "recovery")) EXPECT_EQ(event.at("steps_lost"), 0);
  expect_undisturbed();
}

TEST_F(Cluster, AFullStoreIsNamedAndASignalStillSaves) {
  settings = {"checkpoint.every=1h", "parallel.shard=all", "cluster.timeout_s=3"};
  start_etcd({"--quota-backend-bytes", "1000000"});
  // A generation takes a snapshot of its first step. Later ones come by the clock.
  start("m1", 1);
  await_training(1);
  const int64_t snapshot_at_least = step();
  for (const char* host : {"m2", "m3"}) start(host, 1);
  await_training(3);
  const pid_t worker = pid_of(1);
  await([&] {
    return etcdctl({"put", "filler", std::string(100'000, 'x')}).err.find("space exceeded") !=
           std::string::npos;
  });
  ::kill(worker, SIGKILL);
  await([&] { return status()["reason"] == "the store is full"; });
  EXPECT_THAT(succeed({"status", "r"}).out, HasSubstr("etcdctl alarm disarm"));
  for (const char* host : {"m1", "m2", "m3"}) signal_machine(host, SIGTERM);
  for (const char* host : {"m1", "m2", "m3"}) EXPECT_EQ(await_exit(host).code, 75);
  EXPECT_GE(RunDirectory(at("r")).checkpoints().newest_step(), snapshot_at_least);
  expect_undisturbed();
}

// The killed worker's shard of the last step is gone, and no snapshot is newer than the start.
TEST_F(Cluster, MachinesThatLeaveOneByOneAgreeThatNothingCanBeSaved) {
  settings = {"checkpoint.every=1h", "parallel.shard=all", "cluster.min_workers=3"};
  write_file_atomically(at("rare"), "");
  start_run({1, 1, 1});
  await_training(3);
  const pid_t worker = pid_of(1);
  for (const int member : {1, 2, 3}) kill_etcd_member(member);
  ::kill(worker, SIGKILL);
  for (const char* host : {"m1", "m3"}) {
    signal_machine(host, SIGTERM);
    const Outcome outcome = await_exit(host);
    EXPECT_EQ(outcome.code, 75);
    EXPECT_THAT(outcome.err, HasSubstr("no step is saved"));
  }
}

TEST_F(Cluster, TheFirstProcessOfAContainerEndsOnASignalWhileItStarts) {
  Process outer(at(""), command(1),
                {.environment = {"GRAPPE_STORE_STARTS=1"},
                 .program = testbed(
                     {"on", "m1", "unshare", "--pid", "--fork", "--kill-child", GRAPPE_PROGRAM})});
  // Waits for the process to connect to the store, which it does once it is well under way.
  await(
      [&] {
        return run_on("m1", {"grep", "^Tcp: 1", "/proc/net/snmp"}).find("-1 0 ") ==
               std::string::npos;
      },
      50);
  ::kill(outer.children().at(0), SIGTERM);
  EXPECT_EQ(outer.wait().code, 128 + SIGTERM);
}

TEST_F(Cluster, AMachineWithoutItsDeviceIsUnfit) {
  const Outcome outcome = grappe(command(1) + set({"run.device=cuda"}),
                                 {{"CUDA_VISIBLE_DEVICES="}, 0, on("m1").program});
  EXPECT_EQ(outcome.code, 69);
  EXPECT_THAT(outcome.err, HasSubstr("the device is \"cuda\", but"));
}

TEST_F(Cluster, APrivateRunStaysPrivateAndLocksNobodyOut) {
  std::filesystem::permissions(at(""), std::filesystem::perms(01777));
  std::filesystem::copy(GRAPPE_PROGRAM, at("grappe"));
  write_file_atomically(at("a.txt"), std::string(2000, 'a'));
  const auto as_user = [&](int user, const Words& program) {
    const std::string id = std::to_string(user);
    return ProcessOptions{
        .program = testbed({"on", "m1", "setpriv", "--reuid", id, "--regid", id, "--clear-groups",
                            "--pdeathsig", "KILL", "env", "GRAPPE_CACHE=", "HOME=/nowhere"}) +
                   program};
  };
  settings = {"data.train=a.txt", "data.eval=[]", "model.config.vocab_size=300"};
  start_etcd();
  Process run(at(""), command(1), as_user(1001, {at("grappe")}));
  await_training(1);
  succeed(command(1) + set({"run.dir=other", "train.steps=1"}), as_user(1002, {at("grappe")}));
  const auto ids_that_can_be_read_by = [&](int user) {
    return grappe({".", "-name", "*.ids", "-user", "1001", "-readable"}, as_user(user, {"find"}))
        .out;
  };
  EXPECT_NE(ids_that_can_be_read_by(1001), "");
  EXPECT_EQ(ids_that_can_be_read_by(1002), "");

  const std::string url = status()["machines"][0]["page"];
  const auto answer_to = [&](int user) {
    return succeed(
               {"-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", url + "run.json"},
               as_user(user, {"curl"}))
        .out;
  };
  EXPECT_EQ(answer_to(1002), "200");
  std::filesystem::permissions(at("r"), std::filesystem::perms::owner_all);
  EXPECT_EQ(answer_to(1002), "403");
  EXPECT_EQ(answer_to(1001), "200");
}

}  // namespace
}  // namespace grappe::test
