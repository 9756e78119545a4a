// Tests hyperparameter sweeps end to end, and how launched runs save on a signal and are protected
// from deletion.
#include <csignal>

#include "e2e/live_run.h"

namespace grappe::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

TEST_F(LiveRun, ASweepResumesSpendsUnderHalfTheStepsAndOutlivesADivergingTrial) {
  const Words sweep = {"sweep",      "run.toml",
                       "--dir",      "s",
                       "--parallel", "2",
                       "--set",      "train.steps=80",
                       "--set",      "checkpoint.every=1h",
                       "--grid",     "optimizer.lr=1e12,1e-5,1e-3,2e-2",
                       "--grid",     "optimizer.betas=[0.9,0.95],[0.8,0.9]"};
  Process first(at(""), sweep, on_slow_disk());
  await_step("s/trial-007", 13);
  ::kill(first.pid(), SIGTERM);
  const Outcome stopped = first.wait();
  EXPECT_EQ(stopped.code, 75);
  EXPECT_THAT(stopped.out, HasSubstr("open"));
  expect_refusal(sweep + Words{"--halving", "3"}, "holds another sweep");
  expect_refusal(sweep + set({"train.batch=8"}), "train.batch was");

  const Outcome outcome = succeed(sweep);
  EXPECT_THAT(outcome.out,
              ContainsRegex("\n1 +trial-00[78] +finished +80 .*\n8 +trial-002 +diverged"));
  EXPECT_THAT(read_file(at("s/results.csv"), kMaxJsonBytes),
              ContainsRegex("^rank,trial,state,step,eval_loss,optimizer.lr,optimizer.betas\n"
                            "1,trial-00.,finished,80,[0-9.]+,2e-2,\"\\[0.[89],0.95?\\]\"\n"));
  // Each start resumes where the previous one ended, so no step was taken twice.
  size_t spent = 0;
  for (int trial = 3; trial <= 8; ++trial) {
    const std::string run = fmt::format("s/trial-{:03}", trial);
    Json reached = 0;
    for (const Json& event : lines(run + "/events.jsonl")) {
      if (event["kind"] == "finish" || event["kind"] == "stop") reached = event["step"];
      EXPECT_TRUE(event["kind"] != "start" || event["step"] == reached) << run << event;
    }
    spent += losses(run).size();
  }
  EXPECT_EQ(spent, 2 * 10 + 2 * 20 + 40 + 80);
  EXPECT_EQ(succeed(sweep).out, outcome.out);

  const bool is_seventh = losses("s/trial-007").size() == 80;
  succeed(
      train("whole", {"train.steps=80", "optimizer.lr=2e-2",
                      is_seventh ? "optimizer.betas=[0.9,0.95]" : "optimizer.betas=[0.8,0.9]"}));
  EXPECT_EQ(hash(is_seventh ? "s/trial-007" : "s/trial-008"), hash("whole"));
}

TEST_F(Project, ASweepChecksAllTrialsBeforeItRunsAny) {
  const Words sweep = {"sweep", "run.toml"};
  expect_refusal(sweep, "nothing to sweep");
  expect_refusal(sweep + Words{"--grid", "optimiser.lr=1,2"}, "Did you mean optimizer.lr");
  expect_refusal(sweep + Words{"--grid", "data.train=train.npy,lost.npy"},
                 "trial 2 (data.train=lost.npy)");
  expect_refusal(sweep + Words{"--grid", "run.seed=1,2", "--set", "data.eval=[]"}, "Set data.eval");
  expect_refusal(sweep + Words{"--grid", "run.seed=1,2", "--gpus", "8"}, "Add --on");
  EXPECT_FALSE(std::filesystem::exists(at("runs")));
  EXPECT_THAT(
      succeed(sweep + Words{"--random", "model.config.intermediate_size=8:40", "--trials", "2"})
          .out,
      HasSubstr("finished"));
  EXPECT_EQ(grappe(sweep + Words{"--dir", "s", "--grid", "optimizer.lr=1e12,2e12"}).code, 1);
}

TEST_F(LiveRun, ASignalToAnyOneProcessSavesOneStepOnAll) {
  for (size_t process = 0; process < 5; ++process) {
    Process run(at(""), endless({"checkpoint.every=1h"}, 2), on_slow_disk());
    await_training(2);
    std::vector<pid_t> all = run.children();
    all.push_back(run.pid());
    ASSERT_EQ(all.size(), 5);
    ::kill(all[process], process % 2 == 0 ? SIGUSR1 : SIGTERM);
    EXPECT_EQ(run.wait().code, 75);
    ASSERT_EQ(events("r", "checkpoint").size(), process + 1);
    EXPECT_EQ(events("r", "checkpoint").back().at("step"), losses("r").size());
  }
  expect_undisturbed();
}

TEST_F(Project, NothingIsDeletedWhereKubernetesCannotSayWhetherTheRunIsLive) {
  write_file_atomically(at("kubectl"), R"(#!/bin/sh
case "$*" in *" get "*) echo "Unable to connect" >&2; exit 1;; *" delete "*) : >deleted;; esac)");
  std::filesystem::permissions(at("kubectl"), std::filesystem::perms::owner_all);
  const Outcome outcome =
      grappe({"submit", "k8s", "run.toml", "--nodes", "2", "--image", "i", "--volume", "v"},
             {.environment = {"PATH=" + at("").string()}});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("Kubernetes does not answer"));
  EXPECT_FALSE(std::filesystem::exists(at("deleted")));
}

TEST_F(Project, ScriptsAndManifestsAllowTimeToSave) {
  const std::string script =
      succeed({"submit", "slurm", "run.toml", "--nodes", "2:5", "--gpus", "8", "--qos", "high",
               "--extra-qos", "low", "--grace", "77", "--print"},
              {.environment = {"PATH=/nowhere"}})
          .out;
  EXPECT_THAT(script,
              ContainsRegex("\n#SBATCH --nodes=2\n.*--signal=USR1@77\n.*--gpus-per-node=8\n#SBATCH "
                            "--cpus-per-task=32\n"
                            "#SBATCH --mem=262144M\n#SBATCH --qos=high\n.*exec "
                            ".*--nodes=1\n.*--array=1-3\n.*--qos=low\n"));
  const Words k8s = {"submit", "k8s", "run.toml", "--nodes", "2:5", "--image", "i", "--print"};
  const Json job =
      Json::parse(succeed(k8s + Words{"--volume", "v:/data", "--queue", "q", "--grace", "77"}).out)
          .at("items")
          .at(4);
  EXPECT_EQ(job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"], 77);
  EXPECT_EQ(job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "q");
  EXPECT_THAT(to_text(job), ContainsRegex("--relative-to=/data\",\"--set=cluster.min_workers=2"));
  expect_refusal(k8s, "--volume");
  expect_refusal(k8s + Words{"--volume", "v", "--set", "parallel.pipeline=6"},
                 "5 nodes can run 5 workers, and the run needs a multiple of 6");
  const Words slurm = {"submit", "slurm", "run.toml", "--nodes", "2", "--print"};
  expect_refusal(slurm + set({"cluster.min_workers=3"}), "at least 3 for cluster.min_workers");
  expect_refusal(slurm + Words{"--memory", "1G"} + set({"model.config.vocab_size=9000000"}),
                 "2 nodes with --memory 1G cannot hold the run");
  EXPECT_THAT(succeed(slurm).out, ContainsRegex("--mem=0\n#SBATCH --exclusive\n"));

  write_file_atomically(at("auto.toml"),
                        "data.train = ['train.npy']\nmodel.config.hidden_size = 64\n");
  EXPECT_THAT(succeed({"submit", "k8s", "auto.toml", "--nodes", "3", "--gpus", "2", "--image", "i",
                       "--volume", "v", "--print"})
                  .out,
              ContainsRegex("--set=run.device=cuda\",[^,]*--set=cluster.min_workers=6"));
  expect_refusal(k8s + Words{"--volume", "v", "--set", "run.dir=/elsewhere"},
                 "would be lost with its pod");
  expect_refusal(k8s + Words{"--volume", "v", "--qos", "q"}, "--qos is for Slurm only");
  expect_refusal({"submit", "slurm", "run.toml", "--nodes", "3:2"}, "neither N nor MIN:MAX");
  EXPECT_FALSE(std::filesystem::exists(at("runs")));
  EXPECT_EQ(grappe({"probe"}, {{"GRAPPE_HEARTBEAT=beat"}}).code, 1);
}

}  // namespace
}  // namespace grappe::test
