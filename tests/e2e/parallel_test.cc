// Tests parallel layouts end to end: bitwise equal results in exact mode, resharding on resume,
// inference and DiLoCo.
#include <csignal>
#include <fstream>

#include "e2e/project.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

struct Spread {
  int workers;
  Words settings;
};

bool is_running(pid_t pid) {
  std::string word;
  std::string state;
  return std::ifstream(fmt::format("/proc/{}/stat", pid)) >> word >> word >> state && state != "Z";
}

class ExactMode : public Project {
 protected:
  // Trains the run "one" on one worker, a run on each spread, and "relay" for a step on each.
  void expect_one_hash(const Words& model, const std::vector<Spread>& spreads) const {
    const Words all_steps = exact + model + Words{fmt::format("train.steps={}", spreads.size())};
    succeed(train("one", all_steps));
    const std::string expected = hash("one");
    for (size_t i = 0; i < spreads.size(); ++i) {
      const auto& [workers, settings] = spreads[i];
      const std::string run = fmt::format("r{}", i);
      succeed(train(run, all_steps + settings, workers));
      EXPECT_EQ(hash(run), expected) << testing::PrintToString(settings);
      succeed(train("relay", all_steps + settings + Words{fmt::format("train.steps={}", i + 1)},
                    workers));
    }
    EXPECT_EQ(hash("relay"), expected);
    EXPECT_EQ(losses("relay"), losses("one"));
  }

  const Words exact = {"train.exact=true", "optimizer.schedule=constant", "train.batch=19",
                       "train.micro_batch=auto"};
};

TEST_F(ExactMode, HasOneHashOnEveryLayoutAndAcrossResumes) {
  const std::vector<Spread> spreads = {
      {1, {"run.threads=3", "parallel.recompute=block"}},
      {2, {"parallel.shard=none"}},
      {3, {"parallel.shard=all"}},
      {5, {"parallel.shard=optimizer"}},
      {8, {"parallel.shard=all", "parallel.shard_group=2"}},
      {2, {"parallel.pipeline=2", "parallel.schedule=interleaved"}},
      {3, {"parallel.pipeline=3", "parallel.schedule=zero-bubble", "run.threads=2"}},
      {5, {"parallel.pipeline=5"}},
      {8, {"parallel.pipeline=4", "parallel.shard=all", "parallel.recompute=block"}}};
  expect_one_hash({}, spreads);
  EXPECT_THAT(succeed(train("relay", exact + Words{"train.micro_batch=1"})).err,
              HasSubstr("train.micro_batch was 3, and is now 1"));
}

TEST_F(ExactMode, HasOneHashOverExpertAndDataDegreesWithBalancing) {
  expect_one_hash(sparse_model(),
                  {{2, {"parallel.expert=2"}},
                   {3, {"parallel.expert=1", "parallel.shard=all"}},
                   {4, {"parallel.expert=4", "parallel.recompute=block"}},
                   {6, {"parallel.expert=3", "parallel.shard=all"}},
                   {6, {"parallel.expert=2", "parallel.shard=none"}},
                   {8, {"parallel.expert=2", "parallel.pipeline=2", "parallel.shard=optimizer"}}});
  // Both kinds of balancing have shaped that hash.
  for (const std::string without : {"moe.balance=loss", "moe.balance_weight=0"}) {
    succeed(train(without, exact + sparse_model() + Words{"train.steps=6", without}));
    EXPECT_NE(hash(without), hash("one")) << without;
  }
}

TEST_F(Project, AnyCheckpointResumesUnderAnyLayout) {
  const Words constant = {"optimizer.schedule=constant"};
  succeed(train("one", constant));
  int step = 0;
  for (const auto& [workers, settings] :
       std::vector<Spread>{{4, {"parallel.tensor=2", "parallel.shard=all"}},
                           {3, {"parallel.shard=optimizer"}},
                           {8, {"parallel.tensor=2", "parallel.pipeline=2"}},
                           {1, {}}}) {
    succeed(train("relay", constant + settings + Words{fmt::format("train.steps={}", step += 3)},
                  workers));
  }
  EXPECT_THAT(losses("relay"), testing::Pointwise(testing::DoubleNear(1e-4), losses("one")));
}

TEST_F(Project, EvalAndGenerateRunUnderTensorAndPipelineLayouts) {
  succeed(train("r"));
  const Words generate = {"generate",     "r", "--device",      "cpu", "--prompt-ids", "3,24,70",
                          "--max-tokens", "9", "--temperature", "0.5"};
  const Words eval = {"eval", "r", "--device", "cpu", "--json"};
  const std::string text = succeed(generate).out;
  const double loss = Json::parse(succeed(eval).out).at("loss");
  for (const Words& layout :
       {Words{"--tensor", "2"}, {"--pipeline", "3"}, {"--tensor", "2", "--pipeline", "2"}}) {
    EXPECT_EQ(succeed(generate + layout).out, text);
    EXPECT_NEAR(Json::parse(succeed(eval + layout).out).at("loss"), loss, 1e-5);
  }
}

TEST_F(Project, AModelTooLargeForOneProcessTrainsOnSeveral) {
  const Words large = {"model.config.hidden_size=512",
                       "model.config.intermediate_size=2000",
                       "model.config.num_hidden_layers=8",
                       "model.config.num_key_value_heads=4",
                       "train.steps=2",
                       "train.batch=8",
                       "checkpoint.every=1"};
  const ProcessOptions capped{.data_limit_bytes = 290'000'000};  // the state alone is 300 MB
  expect_refusal(train("r", large), "does not fit in memory", capped);
  succeed(train("free", large));
  const auto whole = events("free", "start").at(0).at("state_bytes").get<double>();
  for (const std::string setting :
       {"parallel.shard=all", "parallel.tensor=4", "parallel.pipeline=4"}) {
    std::filesystem::remove_all(at("r"));
    succeed(train("r", large + Words{setting}, 4), capped);
    EXPECT_THAT(losses("r"), testing::Pointwise(testing::DoubleNear(1e-3), losses("free")));
    EXPECT_LT(events("r", "start").at(0).at("state_bytes").get<double>(), 1.15 * whole / 4);
  }
}

TEST_F(Project, DiLoCoResumesBetweenOuterSteps) {
  const Words diloco = {"parallel.sync_every=5", "parallel.shard_group=2", "checkpoint.keep=9"};
  succeed(train("r", diloco, 4));
  const std::string expected = hash("r");
  const std::vector<double> expected_losses = losses("r");
  std::filesystem::remove_all(at("r/checkpoints/step-00000012"));
  EXPECT_THAT(succeed(train("r", diloco, 4)).err, HasSubstr("resuming from step 8"));
  EXPECT_EQ(hash("r"), expected);
  EXPECT_EQ(losses("r"), expected_losses);

  succeed(train("r", {"parallel.sync_every=5", "train.steps=16"}, 3));
  succeed(train("r", {"train.steps=20"}));
  succeed(train("r", {"parallel.sync_every=2", "train.steps=40"}, 2));
  EXPECT_LT(losses("r").at(39), expected_losses.at(11));
}

TEST_F(Project, KillingTheLauncherEndsItsWorkersAndNoOthers) {
  Process victim(at(""), train("a", {"train.steps=1000000"}, 3));
  Process other(at(""), train("b", {"train.steps=1000000"}, 2));
  await_step("a", 2);
  await_step("b", 2);
  const std::vector<pid_t> workers = victim.children();
  ASSERT_EQ(workers.size(), 5);  // including the two fork servers
  ::kill(victim.pid(), SIGKILL);
  for (const pid_t pid : workers) await([=] { return !is_running(pid); });
  await_step("b", std::ssize(losses("b")) + 3);

  Json status;
  await([&] {
    return !(status = Json::parse(succeed({"status", "b", "--json"}).out))["workers"].empty();
  });
  ::kill(status.at("workers").at(1).at("pid"), SIGTERM);
  EXPECT_EQ(other.wait().code, 75);
  EXPECT_EQ(events("b", "stop").at(0).at("step"), losses("b").size());
}

}  // namespace
}  // namespace grappe::test
