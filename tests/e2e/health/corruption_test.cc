// Tests how a run detects and recovers from silent data corruption, NaNs and loss spikes.
#include "e2e/health/fake_gpus.h"
#include "io/system.h"

namespace grappe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The fault is in a gradient's sixth digit, which only a bitwise comparison can detect.
TEST_F(FakeGpus, AWrongGradientIsOutvotedAndItsGpuStaysOutUntilItIsCleared) {
  const Words command = on_gpus_without_end({"checkpoint.every=1h", "health.audit=0.1"}, 3);
  {
    Process run(at(""), command, on_gpus());
    await_training(3);
    await_training(3);
    const int64_t last_sound_step = step();
    set_file(1, "wrong", 3);
    const Json recovery = await_event("recovery", "worker 1 on .* computed wrongly.*outvote");
    EXPECT_EQ(recovery.at("source"), "snapshot");
    EXPECT_THAT(recovery.at("step").get<int64_t>(),
                testing::AllOf(testing::Gt(0), testing::Lt(last_sound_step + 20)));
    EXPECT_EQ(events("r", "corruption").at(0).at("culprits"), Json{1});
    EXPECT_EQ(events("r", "quarantine").at(0).at("device"), "gpu1");
    await_training(2);
    succeed({"stop", "r"});
  }
  Process run(at(""), command, on_gpus());
  await_training(2);
  EXPECT_THAT(run.errors(), HasSubstr("gpu1 is quarantined, and is left out"));
  await_figure(1, "device", [](const Json& name) { return name == "gpu2"; });
  EXPECT_THAT(succeed({"status", "r"}).out, HasSubstr("gpu1 (GPU-fake-1) is quarantined"));
  expect_refusal({"quarantine", "r", "--clear", "gpu2"}, "is not quarantined");
  remove_file(1, "wrong");
  succeed({"quarantine", "r", "--clear", host_name() + ":gpu1"});
  await_training(3);
  succeed({"stop", "r"});
  EXPECT_EQ(events("r", "corruption").size(), 1);
  expect_undisturbed();
}

// Only the audit before a checkpoint runs, and each data-parallel rank is a two-stage pipeline.
TEST_F(FakeGpus, BetweenTwoDataRanksTheSelfTestNamesTheFaultyOne) {
  const Words settings = {"parallel.pipeline=2", "health.audit=1e-9", "checkpoint.every=20"};
  Process run(at(""), on_gpus_without_end(settings, 4), on_gpus());
  await_training(4);
  set_file(3, "wrong", 20);
  await_event("recovery", "worker 3 on .* computed wrongly.*known answers");
  await_training(2);
  succeed({"stop", "r"});
  EXPECT_THAT(quarantined(), ElementsAre("gpu3"));
  expect_undisturbed();
}

TEST_F(FakeGpus, AFlippedWeightInOneOfTwoReplicasIsRolledBackWithNoCulprit) {
  Process run(at(""), on_gpus_without_end({"parallel.shard=none"}, 2), on_gpus());
  await_training(2);
  set_file(0, "flip", 12);
  await_event("recovery", "the weights differ.*no faulty device");
  await_training(2);
  succeed({"stop", "r"});
  EXPECT_THAT(quarantined(), IsEmpty());
  expect_undisturbed();
}

TEST_F(FakeGpus, APassingNanIsComputedAgainAndLosesNothing) {
  Process run(at(""), on_gpus_without_end({"health.audit=1e-9", "checkpoint.every=1h"}, 3),
              on_gpus());
  await_training(3);
  set_file(2, "nan", 1);
  EXPECT_EQ(await_event("non_finite", "hardware").at("action"), "recompute");
  await_training(3);
  succeed({"stop", "r"});
  EXPECT_THAT(events("r", "failure"), IsEmpty());
  expect_undisturbed();
}

TEST_F(FakeGpus, ADeviceThatFailsTheSelfTestNeverTrains) {
  set_file(0, "wrong", 20);
  const Words settings = {"train.exact=true", "run.device=cuda"};
  succeed(train("r", settings, 2), on_gpus());
  EXPECT_THAT(events("r", "quarantine").at(0).at("reason"),
              HasSubstr("self-test: linear_weight_gradient in f32 gives"));
  for (const Json& line : lines("r/metrics.jsonl")) EXPECT_EQ(line.at("workers"), 1);
  succeed(train("calm", {"train.exact=true"}));
  EXPECT_EQ(hash("r"), hash("calm"));
}

// Step 81 has tokens that the model has learnt never to expect.
TEST_F(Project, ASpikeInTheDataIsTreatedByThePolicyAlikeOnAllLayouts) {
  constexpr size_t kStepTokens = size_t{7} * 16;
  std::vector<int32_t> ids(90 * kStepTokens + 1, 5);
  for (size_t i = 1; i < kStepTokens; ++i)
    ids[80 * kStepTokens + i] = static_cast<int32_t>(i % 101);
  write_ids(at("train.npy"), ids);
  const Words settings = {"data.shuffle=false", "train.steps=84", "train.exact=true",
                          "optimizer.schedule=constant", "checkpoint.every=80"};
  succeed(train("applied", settings));
  EXPECT_EQ(events("applied", "spike").at(0).at("action"), "apply");
  succeed(train("unwatched", settings + Words{"health.spike=0"}));
  EXPECT_EQ(hash("applied"), hash("unwatched"));

  const Outcome stopped = grappe(train("r", settings + Words{"health.on_spike=stop"}, 2));
  EXPECT_EQ(stopped.code, 1);
  EXPECT_THAT(stopped.err, HasSubstr("step 81 is a spike"));
  succeed(train("r", settings + Words{"health.on_spike=skip", "train.steps=81"}, 3));
  succeed({"export", "r", "before", "--step", "80"});
  succeed({"export", "r", "after"});
  EXPECT_EQ(read_weights(at("after/model.safetensors")),
            read_weights(at("before/model.safetensors")));
  succeed(train("r", settings + Words{"health.on_spike=skip"}, 2));
  succeed(train("whole", settings + Words{"health.on_spike=skip"}));
  EXPECT_EQ(hash("r"), hash("whole"));
  EXPECT_NE(hash("r"), hash("applied"));
  EXPECT_EQ(lines("r/metrics.jsonl").at(80).at("skipped"), true);
  EXPECT_EQ(events("whole", "spike").size(), 1);
}

TEST_F(Project, StepsThatAreNotFiniteAreSkippedOnlySoOften) {
  const Outcome outcome = grappe(train("r",
                                       {"optimizer.lr=1e12", "health.on_non_finite=skip",
                                        "health.max_skips=3", "checkpoint.every=1"},
                                       2));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("after 3 skips in a row"));
  EXPECT_EQ(lines("r/metrics.jsonl").back().at("loss"), nullptr);
  EXPECT_EQ(events("r", "checkpoint").size(), lines("r/metrics.jsonl").size() - 3);
  std::vector<std::string> actions;
  for (const Json& event : events("r", "non_finite")) actions.push_back(event.at("action"));
  EXPECT_THAT(actions, ElementsAre("skip", "skip", "skip", "stop"));
  expect_refusal(train("s", {"health.on_non_finite=apply"}), R"(one of "stop", "skip")");
}

}  // namespace
}  // namespace grappe::test
