// Tests mixtures of experts and context parallelism end to end: faults, memory limits and
// balancing.
#include <csignal>

#include "e2e/health/fake_gpus.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

Words wide_experts() {
  return model_config({"model_type=qwen3_moe", "hidden_size=256", "num_experts=16",
                       "num_experts_per_tok=2", "moe_intermediate_size=500"});
}

// With experts this wide, "auto" gives each worker its own.
TEST_F(LiveRun, ResizesThatChangeTheExpertDegreeAndKillsKeepTheHash) {
  const Words model = sparse_model() + Words{"model.config.moe_intermediate_size=1500"};
  Process run(at(""), endless(model + Words{"parallel.pipeline=1"}, 4), on_slow_disk());
  await_training(4);
  succeed({"resize", "r", "3"});
  ::kill(pid_of(1), SIGKILL);
  EXPECT_THAT(await_event("recovery", "worker 1").at("layout"), HasSubstr("expert 3"));
  await_training(3);
  succeed({"resize", "r", "2"});
  succeed({"stop", "r"});
  EXPECT_THAT(events("r", "start").at(0).at("layout"), HasSubstr("expert 4"));
  EXPECT_THAT(events("r", "resize").back().at("layout"), HasSubstr("expert 2"));
  expect_undisturbed(model);
}

TEST_F(Project, AModelTooLargeForOneProcessTrainsByExpertParallelism) {
  const Words large =
      wide_experts() + Words{"train.steps=2", "train.batch=8", "checkpoint.every=1"};
  const ProcessOptions capped{.data_limit_bytes = 290'000'000};  // the state alone is 300 MB
  expect_refusal(train("r", large), "does not fit in memory", capped);
  succeed(train("free", large));
  succeed(train("r", large + Words{"parallel.expert=4", "parallel.shard=none"}, 4), capped);
  EXPECT_THAT(losses("r"), testing::Pointwise(testing::DoubleNear(1e-3), losses("free")));
  const auto state_bytes = [&](const char* run) {
    return events(run, "start").at(0).at("state_bytes").get<double>();
  };
  EXPECT_NEAR(state_bytes("r") / state_bytes("free"), 0.25, 0.01);
}

TEST_F(Project, ASequenceTooLongForOneProcessTrainsByContextParallelism) {
  write_ids(at("long.npy"), learnable_ids(4096 * 2 + 1, 101));
  const Words lengthy =
      model_config({"intermediate_size=2000", "max_position_embeddings=4096"}) +
      Words{"data.train=long.npy",  "data.eval=[]",           "data.seq_len=4096",
            "train.steps=2",        "train.batch=1",          "train.micro_batch=1",
            "train.precision=fp32", "parallel.recompute=none"};
  const ProcessOptions capped{.data_limit_bytes = 250'000'000};
  expect_refusal(train("r", lengthy), "does not fit in memory", capped);
  succeed(train("free", lengthy));
  const Words divided = lengthy + Words{"parallel.context=4"};
  succeed(train("r", divided, 4), capped);
  EXPECT_THAT(losses("r"), testing::Pointwise(testing::DoubleNear(1e-4), losses("free")));
  const auto activations = [&](const Words& settings, const char* workers) {
    const Words plan = {"plan", "run.toml", "--json", "--workers", workers};
    return Json::parse(succeed(plan + set(settings)).out)["layouts"][0]["memory"]["activations"]
        .get<double>();
  };
  EXPECT_NEAR(4 * activations(divided, "4") / activations(lengthy, "1"), 1, 0.2);
}

TEST_F(Project, DiLoCoResumesWithEachReplicasRoutingBias) {
  const Words diloco =
      sparse_model() + Words{"parallel.sync_every=5", "parallel.expert=2", "checkpoint.keep=9"};
  succeed(train("r", diloco, 4));
  const std::string expected = hash("r");
  std::filesystem::remove_all(at("r/checkpoints/step-00000012"));
  EXPECT_THAT(succeed(train("r", diloco, 4)).err, HasSubstr("resuming from step 8"));
  EXPECT_EQ(hash("r"), expected);
}

TEST_F(Project, BalancingEvensTheLoadAndWrongSettingsAreRefused) {
  const auto excess_load = [&](const std::string& balance, const char* weight) {
    succeed(train(
        balance,
        sparse_model() + Words{"model.config.num_experts_per_tok=1", "train.batch=24",
                               "train.micro_batch=24", "train.steps=300", "optimizer.lr=0.001",
                               "checkpoint.every=300", "moe.balance=" + balance, weight}));
    const std::vector<Json> steps = lines(balance + "/metrics.jsonl");
    double sum = 0;
    for (const Json& step : steps | std::views::drop(280))
      sum += step.at("expert_load_max").get<double>();
    return sum / 20 - 1;
  };
  const double unbalanced = excess_load("none", "moe.balance_weight=0");
  EXPECT_LT(excess_load("loss", "moe.balance_weight=0.1"), 0.75 * unbalanced);
  EXPECT_LT(excess_load("bias", "moe.balance_weight=0"), 0.75 * unbalanced);

  expect_refusal(train("r", {"moe.balance=loss"}), "[moe] is for models with experts");
  expect_refusal(train("r", {"parallel.expert=2"}, 2), "is for models with experts");
  expect_refusal(train("r", wide_experts() + Words{"moe.balance=bias"}),
                 "needs routers that have a bias");
  expect_refusal(train("r", sparse_model() + Words{"moe.balance=none"}), "has no effect");
  expect_refusal(train("r", sparse_model() + Words{"parallel.expert=5"}, 5), "12 experts");
  expect_refusal(
      train("r", sparse_model() + Words{"parallel.expert=4"}, 6),
      "that work:\n  expert = 2\n  tensor = 1, pipeline = 1, expert = 4 with --workers 8");
  const Words dense = {"model.config.first_k_dense_replace=4", "moe.balance=none",
                       "moe.balance_weight=0"};
  EXPECT_THAT(succeed(train("dense", sparse_model() + dense)).err,
              HasSubstr("all layers of this glm4_moe are dense"));
}

TEST_F(Project, TheUsualLoraTargetsReachAllOfEachExpert) {
  const auto lora = [](const std::string& targets) {
    return sparse_model() + Words{"moe.balance=loss", "lora.targets=" + targets};
  };
  EXPECT_THAT(succeed(train("r", lora(R"(["gate_proj", "up_proj", "down_proj"])"))).err,
              HasSubstr("on down_proj, gate_proj, gate_up_proj, up_proj;"));
  expect_refusal(train("half", lora("up_proj")), R"(Add "gate_proj")");
  succeed(train("shared", lora("shared_experts.up_proj")));
}

// Each expert is on two ranks, so an audit can compare its results.
TEST_F(FakeGpus, AWrongGpuIsFoundUnderExpertParallelism) {
  const Words settings =
      sparse_model() + Words{"parallel.expert=2", "health.audit=0.1", "checkpoint.every=20"};
  Process run(at(""), on_gpus_without_end(settings, 4), on_gpus());
  await_training(4);
  set_file(3, "wrong", 20);
  await_event("recovery", "worker 3 on .* computed wrongly");
  await_training(2);
  succeed({"stop", "r"});
  EXPECT_THAT(quarantined(), testing::ElementsAre("gpu3"));
  expect_undisturbed(sparse_model());
}

// The ranks of an expert group exchange tokens in each layer, so they give up work together.
TEST_F(FakeGpus, WorkLeavesTheExpertGroupOfASlowGpu) {
  const Words model = sparse_model() + Words{"train.batch=16", "train.micro_batch=1"};
  for (const int gpu : {0, 1, 2, 3}) set_file(gpu, "slow", 300);
  Process run(at(""), on_gpus_without_end(model + Words{"parallel.expert=2"}, 4), on_gpus());
  await_figure(2, "micro_batches", [](const Json& count) { return count == 4; });
  set_file(3, "slow", 3000);
  await_figure(2, "micro_batches", [](const Json& count) { return count < 4; });
  succeed({"stop", "r"});
  expect_undisturbed(model);
}

}  // namespace
}  // namespace grappe::test
