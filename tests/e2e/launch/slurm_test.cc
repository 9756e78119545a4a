// Tests `grappe submit slurm` against a real Slurm: requeueing, preemption, lost nodes, shared
// pools and containers.
#include <csignal>

#include <httplib.h>

#include "base/text.h"
#include "e2e/cluster/testbed.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

// A real Slurm with the nodes m1 to m4. Commands run on its controller.
class Slurm : public Cluster {
 protected:
  Slurm() : slurm_(at(""), {at("net")}, {.program = {GRAPPE_SOURCE "/scripts/testbed-slurm"}}) {
    await([&] { return std::filesystem::exists(at("net/slurm-ready")); });
    set_crawling(true);
  }

  void TearDown() override {
    for (const Path& log : HasFailure() ? entries_of(at("r/jobs")) : std::vector<Path>())
      std::cerr << "== " << log << "\n" << read_file(log, kMaxJsonBytes).substr(0, 20'000);
    if (HasFailure())
      std::cerr << read_file(at("net/store.log"), kMaxJsonBytes) << status() << "\n";
  }

  ProcessOptions at_login(const Words& program = {GRAPPE_PROGRAM}) const {
    return {.environment = {"SLURM_CONF=" + at("net/slurm.conf").string(),
                            "GRAPPE_CACHE=" + at("cache").string(), "TMPDIR=" + at("net").string()},
            .program = testbed({"on", "store", "env"}) + on_slow_disk().environment + program};
  }
  std::string slurm(const Words& command) const { return succeed(command, at_login({})).out; }

  // Submits a run in exact mode with a constant schedule, so that any step can be made the last.
  // Returns the job's id.
  std::string submit(const std::string& run, const Words& options, const Words& more = {}) const {
    const std::string id =
        succeed(Words{"submit", "slurm", "run.toml"} + options +
                    set(Words{"run.dir=" + run, "train.exact=true", "optimizer.schedule=constant",
                              "checkpoint.every=50", "cluster.timeout_s=3", "train.steps=1000000"} +
                        more),
                at_login())
            .out;
    return id.substr(0, id.find('\n'));
  }
  std::string description_of(const std::string& job) const {
    return slurm({"scontrol", "show", "job", "--oneliner", job.substr(0, job.find('\n'))});
  }

  // Writes a script, and returns a PATH assignment that has its folder first.
  std::string put_script(const std::string& name, const std::string& body) const {
    make_folders(at("bin"));
    write_file_atomically(at("bin/" + name), "#!/bin/sh\n" + body);
    std::filesystem::permissions(at("bin/" + name), std::filesystem::perms::owner_all);
    return "PATH=" + at("bin").string() + ":" + environment("PATH");
  }

  static Words lasting(int steps) { return {fmt::format("train.steps={}", steps)}; }

  void await_empty_queue() const {
    await([&] { return slurm({"squeue", "--noheader"}).empty(); }, 200);
  }
  void await_start(size_t count) const {
    await([&] { return events("r", "start").size() == count; }, 20);
  }
  void lose_node(const std::string& host) const {
    set_link(host, false);
    ::kill(std::stoi(first_line(at("net/slurmd-" + host + ".pid"))), SIGKILL);
  }
  void expect_finished() const {
    set_crawling(false);
    await([&] { return status()["state"] == "finished"; }, 50);
    expect_undisturbed();
  }

 private:
  Process slurm_;
};

TEST_F(Slurm, ARunFinishesAfterARequeueAndTheEndOfItsTime) {
  const std::string job = submit("r", {"--nodes", "3", "--time", "10"}, lasting(400));
  await_training(3);
  const std::string run_file = read_file(at("run.toml"), kMaxJsonBytes);
  write_file_atomically(at("run.toml"), "edited for another run");
  slurm({"scontrol", "requeue", job});
  await(
      [&] {
        return Json::parse(succeed({"status", "r", "--json"}, at_login()).out)["state"] == "queued";
      },
      200);
  await_start(2);
  EXPECT_GT(events("r", "start")[1].at("step"), 0);
  await_training(3);
  slurm({"scancel", "--signal=USR1", job});  // as --signal does before the time limit
  await_start(3);
  write_file_atomically(at("run.toml"), run_file);
  EXPECT_EQ(events("r", "start")[2].at("step"), events("r", "stop").back().at("step"));
  expect_finished();
  await_empty_queue();
}

TEST_F(Slurm, ARunInABucketIsRequeuedAndStopped) {
  const std::string job = submit("r", {"--nodes", "2"}, move_to_bucket());
  await_training(2);
  slurm({"scancel", "--signal=USR1", job});
  await([&] { return fetch_logs(), events("r", "start").size() == 2; }, 300);
  await_training(2);
  succeed({"stop", run_dir}, at_login());
  await_empty_queue();
  EXPECT_GT(events("r", "start")[1].at("step"), 0);
  expect_undisturbed();
}

TEST_F(Slurm, ARunFinishesAfterAPreemption) {
  submit("r", {"--nodes", "4", "--partition", "scavenge"}, lasting(400));
  await_training(4);
  slurm({"sbatch", "--partition=guaranteed", "--nodes=2", "--exclusive", "--output=/dev/null",
         "--wrap=true"});
  await_start(2);
  const Json saved = events("r", "checkpoint").back();
  EXPECT_EQ(events("r", "start")[1].at("step"), saved.at("step"));
  EXPECT_EQ(lines("r/metrics.jsonl").at(saved.at("step").get<size_t>() - 1).at("workers"), 4);
  expect_finished();
  await_empty_queue();
}

TEST_F(Slurm, NodesWaitForAnEtcdThatIsSlowToStart) {
  const std::string path = put_script("etcd", "sleep 8\nPATH=${PATH#*:} exec etcd \"$@\"\n");
  const std::string job = succeed(Words{"submit", "slurm", "run.toml", "--nodes", "2"} +
                                      set({"run.dir=r", "cluster.timeout_s=3"}),
                                  at_login({path, GRAPPE_PROGRAM}))
                              .out;
  await_empty_queue();
  EXPECT_THAT(description_of(job), testing::ContainsRegex("JobState=COMPLETED .* Restarts=0 "));
}

// m2 also runs a member of the job's etcd.
TEST_F(Slurm, ARunFinishesInTheSameJobAfterTheLossOfANode) {
  submit("r", {"--nodes", "4"}, lasting(400));
  await_training(4);
  lose_node("m2");
  await_event("recovery", "m2 is lost");
  expect_finished();
  EXPECT_EQ(events("r", "start").size(), 1);
  EXPECT_EQ(lines("r/metrics.jsonl").back().at("workers"), 3);
}

TEST_F(Slurm, ARunFinishesAfterTheLossOfTheBatchHostAndFreesItsNodes) {
  const std::string job = submit("r", {"--nodes", "4"}, lasting(400));
  await_training(4);
  lose_node(slurm({"squeue", "--noheader", "--jobs", job, "--format=%B"}).substr(0, 2));
  await_training(3);
  expect_finished();
  EXPECT_EQ(events("r", "start").size(), 1);
  await([&] { return slurm({"squeue", "--noheader", "--states=RUNNING,PENDING"}).empty(); }, 200);
}

// The batch host also runs the job's only etcd member.
TEST_F(Slurm, ASmallJobThatLosesItsBatchHostStartsAgain) {
  submit("r", {"--nodes", "2"}, lasting(400) + Words{"cluster.timeout_s=2"});
  await_training(2);
  lose_node("m1");
  await_start(2);
  expect_finished();
}

TEST_F(Slurm, AJobWithTooFewNodesLeftAsksForNewOnes) {
  submit("r", {"--nodes", "2"},
         lasting(400) + Words{"cluster.min_workers=2", "cluster.timeout_s=2"});
  await_training(2);
  lose_node("m2");
  await_start(2);
  expect_finished();
}

TEST_F(Slurm, TwoTeamsShareAPool) {
  const std::string job =
      submit("r", {"--nodes", "2:4", "--partition", "guaranteed", "--extra-partition", "scavenge"});
  await_training(4);
  submit("urgent", {"--nodes", "2", "--partition", "guaranteed"}, lasting(400));
  await_training(2);
  await_step("urgent", 1);

  // Each job has its own store, which admits only clients that have its key.
  const auto job_folder = [&](const std::string& run) {
    return entries_of(at(run + "/control")).at(0);
  };
  const auto reads = [&](const std::string& run, const std::string& with_key_of, const char* verb) {
    const std::string endpoint = read_json_object(job_folder(run) / "member-0.json").at("client");
    Words words = {"--endpoints=https://" + endpoint, "--cacert", job_folder(run) / "store.crt",
                   "--dial-timeout=1s",
                   "--command-timeout=" + std::string(run == with_key_of ? "20s" : "1s")};
    if (!with_key_of.empty()) {
      words = words + Words{"--cert", job_folder(with_key_of) / "store.crt", "--key",
                            job_folder(with_key_of) / "store.key"};
    }
    return grappe(words + Words{verb, "/grappe/x"}, at_login({"etcdctl"})).code == 0;
  };
  EXPECT_TRUE(reads("r", "r", "get") && reads("urgent", "urgent", "del"));
  EXPECT_FALSE(reads("r", "urgent", "get") || reads("urgent", "r", "del") || reads("r", "", "get"));
  EXPECT_EQ(std::filesystem::status(at("r/control")).permissions(),
            std::filesystem::perms::owner_all);
  set_crawling(false);

  await_training(4);
  const Json jobs = Json::parse(succeed({"status", "r", "--json"}, at_login()).out).at("jobs");
  EXPECT_EQ(jobs.at(0).at("id"), job);
  EXPECT_EQ(jobs.at(1).at("role"), "extra");
  expect_refusal({"submit", "slurm", "run.toml", "--nodes", "1", "--set", "run.dir=r"},
                 "still has the job " + job, at_login());
  succeed({"stop", "r"}, at_login());
  await_empty_queue();

  EXPECT_EQ(events("r", "start").size(), 1);
  EXPECT_THAT(events("r", "recovery"), testing::IsEmpty());
  for (const Json& event : events("r", "resize")) EXPECT_EQ(event.at("steps_lost"), 0);
  expect_undisturbed();
  succeed(train("alone", Words{"train.exact=true", "optimizer.schedule=constant"} + lasting(400)));
  EXPECT_EQ(hash("urgent"), hash("alone"));
}

TEST_F(Slurm, OddNamesStayTextAndBadInputIsNotRetried) {
  const std::string run = "it's $(touch x) `a` 100%j #1";
  const std::string job =
      submit(to_text(run), {"--nodes", "1", "--option=--comment=a b"}, lasting(3));
  await_empty_queue();
  EXPECT_EQ(losses(run).size(), 3);
  EXPECT_THAT(read_file(at(run + "/jobs/" + job + "-m1.log"), kMaxJsonBytes), HasSubstr("model:"));
  EXPECT_FALSE(std::filesystem::exists(at("x")));

  const Words plain = {"submit", "slurm", "run.toml", "--nodes", "1", "--set", "run.dir=r"};
  expect_refusal(plain + Words{"--partition", "nowhere"}, "invalid partition specified: nowhere",
                 at_login());
  expect_refusal(plain + Words{"--account", "a\nb"}, "a line break", at_login());
  EXPECT_FALSE(std::filesystem::exists(at("r")));

  expect_refusal(plain + Words{"--time", "5"}, "300 s of --grace", at_login());
  expect_refusal(plain + set({"run.dir=" + to_text(run), "train.batch=8"}), "train.batch was 7",
                 at_login());

  // Only a compute node can find that these tokens do not match the checkpoint.
  const std::string mismatch = submit(to_text(run), {"--nodes", "2"}, {"data.train=eval.npy"});
  const std::string too_few = submit("r", {"--nodes", "2"},
                                     {"model.config.vocab_size=16000000",
                                      "model.config.hidden_size=49152", "cluster.timeout_s=1"});
  await_empty_queue();
  EXPECT_THAT(succeed({"status", run}, at_login()).out,
              testing::ContainsRegex("failed: its job exited 2.*jobs/" + mismatch));
  for (const std::string& id : {mismatch, too_few}) {
    EXPECT_THAT(description_of(id),
                testing::ContainsRegex("JobState=FAILED .* Restarts=0 .* ExitCode=2:0"));
  }
}

TEST_F(Slurm, EachGpuGetsItsShareOfAMachine) {
  const Words held = {"--nodes", "1", "--option=--hold", "--gpus"};
  EXPECT_THAT(description_of(submit("one", held + Words{"1"})),
              testing::ContainsRegex("MinMemoryNode=1800M .*OverSubscribe=OK"));
  EXPECT_THAT(
      succeed(Words{"submit", "slurm", "run.toml", "--print"} + held + Words{"1"}, at_login()).out,
      HasSubstr("--cpus-per-task=1\n"));
  EXPECT_THAT(description_of(submit("all", held + Words{"2"})),
              testing::ContainsRegex("MinMemoryNode=0 .*OverSubscribe=NO"));
}

TEST_F(Slurm, FlagsBeatTheEnvironmentAndAJobNeedsNoneOfIt) {
  const Outcome outcome =
      succeed(Words{"submit", "slurm", "run.toml", "--nodes", "1:2", "--partition", "guaranteed",
                    "--option=--export=NONE"} +
                  set({"run.dir=r", "cluster.min_workers=2", "train.steps=3"}),
              at_login({"SBATCH_PARTITION=scavenge", "SBATCH_JOB_NAME=other", GRAPPE_PROGRAM}));
  EXPECT_THAT(outcome.err, HasSubstr("Slurm kills this job 20 s after"));
  await_empty_queue();
  EXPECT_THAT(description_of(outcome.out),
              testing::ContainsRegex("JobName=r[.].*JobState=COMPLETED .*Partition=guaranteed"));
  EXPECT_EQ(lines("r/metrics.jsonl").at(2).at("workers"), 2);
}

// A federation needs an accounting database, so wrapper scripts add and require the cluster name as
// a federation would.
TEST_F(Slurm, AJobInAnotherClusterOfAFederationIsFollowedThere) {
  put_script("sbatch", R"(echo "$(PATH=${PATH#*:} sbatch "$@");far")");
  std::string path;
  for (const char* name : {"squeue", "scancel"}) {
    path = put_script(name, R"(case "$*" in *--clusters=far*) echo "CLUSTER: far";; *) exit 0;; esac
for word; do shift; [ "$word" = --clusters=far ] || set -- "$@" "$word"; done
PATH=${PATH#*:} exec "${0##*/}" "$@")");
  }
  const ProcessOptions federated = at_login({path, GRAPPE_PROGRAM});
  succeed({"submit", "slurm", "run.toml", "--nodes", "1", "--option=--hold", "--set", "run.dir=r"},
          federated);
  EXPECT_THAT(succeed({"status", "r"}, federated).out, HasSubstr("queued"));
  succeed({"stop", "r"}, federated);
  await_empty_queue();
}

TEST_F(Slurm, TheTrainerRunsInAContainer) {
  // The image has only empty folders, and uses this machine's libraries.
  for (const char* folder : {"usr", "etc", "opt/grappe", "proc", "sys", "dev", "tmp"})
    make_folders(at("image") / folder);
  for (const std::string name : {"bin", "lib", "lib64"})
    std::filesystem::create_symlink("usr/" + name, at("image/" + name));
  write_file_atomically(at("image/opt/grappe/grappe"),
                        "#!/bin/sh\necho in a container >&2\nexec /opt/grappe/real \"$@\"\n");
  std::filesystem::permissions(at("image/opt/grappe/grappe"), std::filesystem::perms::owner_all);
  std::filesystem::copy(GRAPPE_PROGRAM, at("image/opt/grappe/real"));
  const std::string job =
      succeed(Words{"submit", "slurm", "run.toml", "--nodes", "2", "--image", "image"} +
                  set({"run.dir=r", "train.steps=1000000"}),
              at_login({"APPTAINER_BIND=/usr,/etc/alternatives", "APPTAINER_NO_PRIVS=1",
                        "APPTAINERENV_PREPEND_PATH=/opt/grappe", GRAPPE_PROGRAM}))
          .out;
  await_training(2);
  EXPECT_THAT(read_file(at("r/jobs/" + job.substr(0, job.find('\n')) + "-m1.log"), kMaxJsonBytes),
              HasSubstr("in a container"));
  slurm({"scancel", job.substr(0, job.find('\n'))});
  await_empty_queue();
  EXPECT_EQ(events("r", "stop").at(0).at("step"), step());
}

TEST_F(Slurm, TheWeightsAreFetchedBeforeTheJobIsQueued) {
  succeed(train("base"));
  succeed({"export", "base", "model"});
  httplib::Server hub;
  hub.Get("/org/model/resolve/[^/]+/(.*)",
          [&](const httplib::Request& request, httplib::Response& response) {
            const Path file = at("model") / request.matches[1].str();
            response.status = std::filesystem::exists(file) ? 200 : 404;
            response.set_header("X-Repo-Commit", std::string(40, 'c'));
            response.set_header("ETag", file.filename());
            if (response.status == 200)
              response.set_content(read_file(file, kMaxJsonBytes), "application/octet-stream");
          });
  // The hub is reachable only from this process's network namespace.
  const int port = hub.bind_to_any_port("127.0.0.1");
  const std::jthread serving([&] { hub.listen_after_bind(); });
  await([&] { return hub.is_running(); });
  const std::string path = put_script(
      "sbatch",
      fmt::format("PATH=${{PATH#*:}} exec {} on store sbatch \"$@\"\n", join(testbed({}), " ")));
  put_script("scontrol", "");
  ProcessOptions options = at_login();
  options.program = {"env",
                     path,
                     "HF_HUB_OFFLINE=0",
                     "HF_HUB_CACHE=" + at("hf").string(),
                     "no_proxy=*",
                     fmt::format("HF_ENDPOINT=http://127.0.0.1:{}", port),
                     GRAPPE_PROGRAM};
  succeed(Words{"submit", "slurm", "run.toml", "--nodes", "1"} +
              set({"run.dir=r", "model.from=org/model"}),
          options);
  hub.stop();
  await_empty_queue();
  EXPECT_EQ(losses("r").size(), 12);
}

TEST_F(Slurm, AJobOutlastsADirectoryThatIsAwayForLong) {
  submit("r", {"--nodes", "2"}, lasting(500));
  await_training(2);
  std::filesystem::rename(at("r"), at("away"));
  // Long enough for the job to seem orphaned.
  std::this_thread::sleep_for(std::chrono::seconds(28));
  std::filesystem::rename(at("away"), at("r"));
  expect_finished();
  EXPECT_EQ(events("r", "start").size(), 1);
}

TEST_F(Slurm, ASweepSubmitsItsTrials) {
  const Outcome outcome =
      succeed({"sweep", "run.toml", "--on", "slurm", "--grid", "optimizer.lr=1e-5,1e-2", "--csv"},
              at_login());
  EXPECT_THAT(outcome.out,
              testing::ContainsRegex("1,trial-002,finished,12,.*\n2,trial-001,stopped,6,"));
}

}  // namespace
}  // namespace grappe::test
