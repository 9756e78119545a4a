// Tests how machines join and leave a run: spares, elastic resizing, admission, TLS and access
// control.
#include <csignal>

#include "checkpoint/run_directory.h"
#include "e2e/cluster/testbed.h"

namespace grappe::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

TEST_F(Cluster, ASpareTakesALostPlaceAndThenThePipelineGivesWay) {
  settings = {"parallel.pipeline=3", "cluster.min_workers=2"};
  start_run({1, 1, 1, 1});
  await_training(3);
  lose_machine(status()["workers"][1]["host"]);
  EXPECT_THAT(await_event("recovery", "is lost; m. joins").at("layout"), HasSubstr("pipeline 3"));
  await_training(3);
  lose_machine(status()["workers"][2]["host"]);
  await_training(2);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, TheExpertDegreeGivesWayWhenAMachineIsLostAndReturnsWithIt) {
  settings = sparse_model() + Words{"parallel.expert=4", "cluster.min_workers=2"};
  start_run({2, 2});
  await_training(4);
  lose_machine("m2");
  EXPECT_THAT(await_event("recovery", "m2 is lost").at("layout"),
              testing::Not(HasSubstr("expert 4")));
  await_training(2);
  start("m3", 2);
  await_training(4);
  stop_run();
  EXPECT_THAT(events("r", "resize").back().at("layout"), HasSubstr("expert 4"));
  expect_undisturbed(sparse_model());
}

TEST_F(Cluster, BelowMinWorkersItSavesAndWaits) {
  settings = {"cluster.min_workers=2", "parallel.shard=none", "checkpoint.every=1h"};
  start_run({1, 1});
  await_training(2);
  lose_machine("m1");
  await([&] { return status()["state"] == "waiting"; });
  EXPECT_THAT(status()["reason"], HasSubstr("cluster.min_workers is 2"));
  EXPECT_THAT(RunDirectory(at("r")).checkpoints().steps(), testing::ElementsAre(step()));
  start("m3", 1);
  await_training(2);
  stop_run();
  expect_undisturbed();
}

TEST_F(Cluster, MachinesJoinAndLeaveWithoutLosingAStep) {
  settings = {"checkpoint.every=1h", "cluster.timeout_s=10"};
  start_run({2});
  await_training(2);
  start("m2", 2);
  start("m3", 1);
  await_training(5);
  EXPECT_EQ(await_event("resize", "m2 joins").at("source"), "replica");
  expect_refusal({"resize", "r", "6"}, "its machines can run 5 workers");
  for (const int workers : {1, 3}) {
    succeed({"resize", "r", std::to_string(workers)});
    await_training(workers);
  }
  succeed({"drain", "r", "m1"});
  EXPECT_EQ(await_exit("m1").code, 75);
  await_training(3);
  signal_machine("m2", SIGTERM);
  EXPECT_EQ(await_exit("m2").code, 75);
  await_training(1);
  stop_run();
  EXPECT_THAT(events("r", "failure"), testing::IsEmpty());
  for (const Json& event : events("r", "resize")) EXPECT_EQ(event.at("steps_lost"), 0);
  expect_undisturbed();
}

TEST_F(Cluster, AllMachinesStopOnASignalAndFinishTogether) {
  settings = {"cluster.min_workers=2", "cluster.timeout_s=10"};
  start_run({1, 1});
  await_training(2);
  signal_machine("m2", SIGTERM);
  for (const char* host : {"m1", "m2"}) EXPECT_EQ(await_exit(host).code, 75);
  settings.push_back(fmt::format("train.steps={}", step() + 20));
  for (const char* host : {"m1", "m2"}) start(host, 1);
  for (const char* host : {"m1", "m2"}) EXPECT_EQ(await_exit(host).code, 0);
  EXPECT_EQ(status()["state"], "finished");
  expect_undisturbed();
}

TEST_F(Cluster, AMachineThatDiffersIsRefusedWithTheDifference) {
  store += "/team/a";
  start_run({1});
  await_training(1);
  const auto expect_refused = [&](const Words& changes, const std::string& message) {
    expect_refusal(command(1) + set(changes), message, on("m2"));
  };
  write_ids(at("other.npy"), learnable_ids(16 * 30 + 5, 101, 9));
  expect_refused({"optimizer.lr=0.5"}, "optimizer.lr is 0.01 there, and 0.5 here");
  expect_refused({"data.eval=other.npy"}, "data.eval is 81 tokens with the hash");
  expect_refused({"data.train=other.npy"}, "485 tokens with the hash");
  expect_refused({"run.dir=elsewhere"}, "must be one folder on a shared file system");
  expect_refusal(endless({}, 1),
                 "in use by a live run (machines that share the key prefix /team/a");

  std::filesystem::copy(GRAPPE_PROGRAM, at("rebuilt"));
  File(at("rebuilt"), File::Mode::append).write("another build");
  ProcessOptions rebuilt = on("m2");
  rebuilt.program.back() = at("rebuilt");
  expect_refusal(command(1), "the build is", rebuilt);

  // A different etcd prefix is a different run.
  store = std::string("etcd://") + kEndpoints + "/team/a/b";
  succeed(command(1) + set({"run.dir=other", "train.steps=3"}), on("m2"));
  EXPECT_THAT(events("r", "resize"), testing::IsEmpty());
  stop_run();
}

// On the testbed, every machine's name resolves to loopback.
TEST_F(Cluster, AStrayInterfaceIsPassedOverAndAWrongOneIsNamed) {
  run_on("m2", {"sh", "-ec",
                "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0; "
                "ip route add default dev docker0"});
  start_etcd();
  const std::string from_afar = std::exchange(store, "etcd://store:1379");
  start("store", 1);
  await_machines(1);
  store = from_afar;

  expect_refusal(command(1) + set({"cluster.interface=ib0"}),
                 "It has: lo (127.0.0.1), eth0 (10.77.0.2)", on("m2"));
  const Outcome unreachable = grappe(command(1) + set({"cluster.interface=docker0"}), on("m2"));
  EXPECT_EQ(unreachable.code, 69);
  EXPECT_THAT(unreachable.err,
              ContainsRegex("172.17.0.1.*the leader, store .10.77.0.250.*cluster.interface"));
  const Outcome storeless = grappe(
      endless({"cluster.timeout_s=1"}, 1) + Words{"--store", "etcd://10.77.0.250:9"}, on("m2"));
  EXPECT_EQ(storeless.code, 1);
  EXPECT_THAT(storeless.err, HasSubstr("the store does not answer:\n  10.77.0.250:9"));

  start("m2", 1);
  await_training(2);
  stop_run();
}

TEST_F(Cluster, ItWorksOverTlsWithCredentials) {
  // Once etcd has users, its gateway refuses a client certificate with a common name.
  run_on("store", {"sh", "-ec", R"(
    make() { name=$1 subject=$2; shift 2
      openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "$subject" -keyout $name.key -out $name.pem "$@"; }
    make ca /O=authority
    make stranger /O=stranger
    make server /O=server -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:10.77.0.250,IP:127.0.0.1
    make client /O=client -CA ca.pem -CAkey ca.key
    echo trainer:word >right; echo trainer:guess >wrong)"});
  const Words as_client = {"--cacert", "ca.pem", "--cert", "client.pem", "--key", "client.key"};
  start_etcd({"--cert-file", "server.pem", "--key-file", "server.key", "--trusted-ca-file",
              "ca.pem", "--client-cert-auth", "--bcrypt-cost", "4"},
             as_client);
  for (const Words& change :
       std::vector<Words>{{"user", "add", "root:root"},
                          {"user", "add", "trainer:word"},
                          {"role", "add", "runs"},
                          {"role", "grant-permission", "runs", "--prefix", "readwrite", "/grappe/"},
                          {"user", "grant-role", "trainer", "runs"},
                          {"user", "grant-role", "root", "root"},
                          {"auth", "enable"}})
    ASSERT_EQ(etcdctl(as_client + change).code, 0) << testing::PrintToString(change);

  store = std::string("etcds://") + kEndpoints;
  settings = {"cluster.tls_ca=ca.pem", "cluster.tls_cert=client.pem", "cluster.tls_key=client.key",
              "cluster.credentials=right", "cluster.timeout_s=5"};
  expect_refusal(command(1) + set({"cluster.credentials=wrong"}), "invalid user ID or password",
                 on("m1"));
  expect_refusal(command(1) + set({"cluster.tls_ca=stranger.pem"}), "certificate", on("m1"));
  store += "/not/ours";
  expect_refusal(command(1), "permission denied", on("m1"));
  store.erase(store.find("/not"));
  for (const char* host : {"m1", "m2"}) start(host, 1);
  await_training(2);
  kill_etcd_member(2);
  ::kill(pid_of(1), SIGKILL);
  await_event("recovery", "signal 9");
  stop_run();
}

TEST_F(Cluster, OnlyTheOwnerSteersAndOnlyItsAgentsAreServed) {
  start_run({1});
  await_training(1);
  std::filesystem::permissions(at(""), std::filesystem::perms(0755));
  std::filesystem::copy(GRAPPE_PROGRAM, at("grappe"));
  const ProcessOptions as_nobody{
      .program = {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", at("grappe")}};
  EXPECT_THAT(succeed({"status", "r"}, as_nobody).out, HasSubstr("training"));
  for (const Words& request : {Words{"stop", "r"}, {"resize", "r", "2"}, {"drain", "r", "m1"}})
    expect_refusal(request, "who alone may steer", as_nobody);

  const std::string url = "http://" + status()["machines"][0]["address"].get<std::string>() +
                          "/rendezvous?generation=999&key=a";
  EXPECT_EQ(
      run_on("m2", {"curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", url}),
      "403");
  await_training(1);
  stop_run();
}

}  // namespace
}  // namespace grappe::test
