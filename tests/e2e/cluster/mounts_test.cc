// Tests runs on several machines whose shared file system is full, read-only or hanging.
#include <sys/mount.h>

#include <csignal>
#include <list>

#include "checkpoint/run_directory.h"
#include "e2e/cluster/testbed.h"
#include "io/system.h"

namespace grappe::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// The run directory is a small file system of its own, which machines may mount as NFS clients do.
class Mounts : public Cluster {
 protected:
  Mounts() {
    make_folders(at("r"));
    if (::mount("run", at("r").c_str(), "tmpfs", 0, "size=16m") != 0) fail("cannot mount a tmpfs");
  }
  ~Mounts() override {
    for (const auto& [host, process] : clients_) ::umount2(mount_of(host).c_str(), MNT_DETACH);
    ::umount2(at("r").c_str(), MNT_DETACH);
  }

  Path mount_of(const std::string& host) const { return at("net/" + host + ".mount"); }

  void give_own_mounts(const Words& hosts) {
    for (const std::string& host : hosts) {
      clients_[host] = std::make_unique<Process>(
          at(""), Words{"mount", host, at("r")},
          ProcessOptions{
              .environment = {"LD_PRELOAD=" GRAPPE_BAD_MOUNT, "MOUNT_FAULT=" + at(host).string()},
              .program = testbed({})});
      await([&] { return grappe({mount_of(host)}, {.program = {"mountpoint"}}).code == 0; });
    }
  }

  void signal_client(const std::string& host, int signal) {
    ::kill(clients_.at(host)->pid(), signal);
  }

  void fill_disk(int64_t but_bytes) const {
    const auto free_bytes = static_cast<int64_t>(std::filesystem::space(at("r")).available);
    File filler(at("r/filler"), File::Mode::append);
    try {
      filler.write(std::string(std::max<int64_t>(0, free_bytes - but_bytes), 'x'));
    } catch (const StorageFault&) {
      return;  // the run has used up the remaining space
    }
  }

 private:
  std::map<std::string, std::unique_ptr<Process>> clients_;
};

TEST_F(Mounts, AFullDiskIsNamedAndTrainingGoesOn) {
  Process run(at(""), endless({"checkpoint.every=30", "cluster.timeout_s=3"}, 2), on_slow_disk());
  await([&] { return !events("r", "checkpoint").empty(); });
  await(
      [&] {
        return fill_disk(100'000),
               to_text(status()["outages"]).find("checkpoint") != std::string::npos;
      },
      100);
  await_training(2);
  EXPECT_THAT(succeed({"status", "r"}).out,
              ContainsRegex("saved +step [0-9]+, .* ago\noutage .*No space left"));

  await(
      [&] { return fill_disk(0), to_text(status()["outages"]).find("logs") != std::string::npos; },
      100);
  run.await_error("Training waits at step");
  Process stop(at(""), {"stop", "r"});
  stop.await_error("trying again");
  std::filesystem::remove(at("r/filler"));
  EXPECT_EQ(stop.wait().code, 0);
  EXPECT_EQ(run.wait().code, 75);
  EXPECT_THAT(events("r", "failure"), testing::IsEmpty());
  EXPECT_GE(events("r", "outage").size(), 2);
  EXPECT_EQ(events("r", "outage_end").size(), events("r", "outage").size());
  expect_undisturbed();
}

TEST_F(Mounts, TheLastStepWaitsForADirectoryThatIsReadOnly) {
  give_own_mounts({"m1"});
  Process run(at(""), endless({"train.steps=150", "cluster.timeout_s=3"}, 2), on("m1"));
  await_training(2);
  write_file_atomically(at("m1.read-only"), "");
  run.await_error("the save is tried again");
  std::this_thread::sleep_for(std::chrono::seconds(3));
  std::filesystem::remove(at("m1.read-only"));
  EXPECT_EQ(run.wait().code, 0);
  EXPECT_EQ(losses("r").size(), 150);
  expect_undisturbed();
}

TEST_F(Mounts, ACheckpointThatIsOpenNeitherEndsTheRunNorStaysForEver) {
  give_own_mounts({"m1"});
  const Words often = {"checkpoint.every=10", "checkpoint.keep=2"};
  succeed(endless(often + Words{"train.steps=20"}, 1), on("m1"));
  std::optional<File> reader(std::in_place,
                             mount_of("m1") / "checkpoints/step-00000010/shard-00000.safetensors",
                             File::Mode::read);
  Process run(at(""), endless(often, 2), on("m1"));
  await_step("r", 80);
  const auto kept_open = [&] {
    return grappe({"r", "-name", ".fuse_hidden*", "-size", "+40k"}, {.program = {"find"}}).out;
  };
  await([&] { return std::ranges::count(kept_open(), '\n') == 1; }, 50);
  reader.reset();
  await([&] { return grappe({"r", "-name", "*.trash"}, {.program = {"find"}}).out.empty(); }, 50);
  succeed({"stop", "r"}, on("m1"));
  EXPECT_EQ(run.wait().code, 75);
  expect_undisturbed();
}

TEST_F(Mounts, AMachineWhoseMountIsReadOnlyOrHangsLeavesAlone) {
  // Uses replicas, because on a busy machine a checkpoint can be newer than the last snapshot.
  settings = {"checkpoint.every=20", "cluster.timeout_s=3", "parallel.shard=none"};
  give_own_mounts({"m1", "m2", "m3"});
  start_run({1, 1, 1});
  await_training(3);
  write_file_atomically(at("m3.read-only"), "");
  const Outcome outcome = await_exit("m3");
  EXPECT_EQ(outcome.code, 69);
  EXPECT_THAT(outcome.err, ContainsRegex("error: .*Read-only file system"));
  EXPECT_THAT(await_event("outage", "Read-only").at("hosts"), testing::ElementsAre("m3"));
  await_training(2);

  signal_client("m1", SIGSTOP);  // the leader's mount
  await_training(1);
  signal_client("m1", SIGCONT);
  EXPECT_EQ(await_exit("m1").code, 69);
  stop_run();
  for (const char* kind : {"recovery", "resize"}) {
    for (const Json& event : events("r", kind)) EXPECT_NE(event.at("source"), "disk");
  }
  expect_undisturbed();
}

TEST_F(Mounts, TheDoctorSaysHowEachMachineSeesTheDirectory) {
  give_own_mounts({"m1", "m2"});
  start_etcd();
  const auto self_test = [&](const Words& second_program) {
    const Words words = {"doctor",  "run.toml", "--json", "--machines", "2",
                         "--store", store,      "--set",  "run.dir=r"};
    Process second(at(""), words, {.program = second_program});
    const Json report = Json::parse(grappe(words, on("m1")).out);
    second.wait();
    return to_text(report.at("findings"));
  };
  const std::string findings = self_test(on("m2").program);
  for (const char* finding :
       {"stays unseen", "lock does not hold", "an open file cannot be removed"})
    EXPECT_THAT(findings, HasSubstr(finding));
  EXPECT_THAT(findings, testing::Not(ContainsRegex("clock differs|is not the folder")));
  EXPECT_THAT(
      self_test(testbed(
          {"on", "m3", "sh", "-c",
           R"(mount -t tmpfs own r && exec faketime -m --exclude-monotonic -f +1h "$0" "$@")",
           GRAPPE_PROGRAM})),
      ContainsRegex("is not the folder.*clock differs"));
  EXPECT_THAT(entries_of(at("r")), testing::IsEmpty());
}

}  // namespace
}  // namespace grappe::test
