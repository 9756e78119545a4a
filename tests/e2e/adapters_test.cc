// Tests runs with frozen weights through the real program: LoRA, DPO and distillation.
#include <csignal>

#include "checkpoint/run_directory.h"
#include "e2e/live_run.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

class FrozenWeights : public LiveRun {
 protected:
  FrozenWeights() {
    std::string lines;
    for (int i = 0; i < 23; ++i) {
      lines += to_text({{"prompt", fmt::format("{}?", i)},
                        {"chosen", std::string(1 + i * i % 11, 'a')},
                        {"rejected", std::string(1 + i % 7, 'b')}}) +
               "\n";
    }
    write_file_atomically(at("pairs.jsonl"), lines);
  }

  // Trains a model for a few steps, and exports it under that name.
  void make_model(const std::string& name, const Words& settings = {}) const {
    succeed(train(name + "-run", settings + Words{"train.steps=2"}));
    succeed({"export", name + "-run", name});
  }

  double eval_loss(const Words& arguments) const {
    return Json::parse(succeed(Words{"eval", "--json"} + arguments).out).at("loss");
  }

  void expect_the_same_bits_through_a_kill(const Words& settings) const {
    const Words sharded = {"parallel.pipeline=2", "parallel.shard=all"};
    Process run(at(""), endless(settings + sharded, 4), on_slow_disk());
    await_training(4);
    ::kill(pid_of(2), SIGKILL);
    await_event("recovery", "signal 9");
    await_training(4);
    succeed({"stop", "r"});
    EXPECT_EQ(run.wait().code, 75) << run.errors();
    expect_undisturbed(settings);
  }

  const Words lora = {"model.from=base", "lora.rank=3"};
  const Words pairs = {"data.train=pairs.jsonl", "data.eval=[]", "data.tokenizer=bytes",
                       "model.config.vocab_size=257"};
};

TEST_F(FrozenWeights, QLoRAKeepsItsBitsThroughAKill) {
  expect_the_same_bits_through_a_kill({"lora.base=nf4", "optimizer.moments=8bit",
                                       "model.config.hidden_size=64", "model.config.head_dim=16",
                                       "model.config.intermediate_size=64"});
}

TEST_F(FrozenWeights, DpoKeepsItsBitsThroughAKill) { expect_the_same_bits_through_a_kill(pairs); }

TEST_F(FrozenWeights, DistillationKeepsItsBitsThroughAKill) {
  make_model("teacher", {"model.config.num_hidden_layers=1"});
  expect_the_same_bits_through_a_kill({"distill.teacher=teacher"});
}

TEST_F(FrozenWeights, ACheckpointHoldsOnlyTheAdapterAndNamesItsBase) {
  make_model("base");
  succeed(train("r", lora));
  const CheckpointStore store = RunDirectory(at("r")).checkpoints();
  const OpenedShard shard = store.shards(store.newest_step()).open(0);
  for (const ShardSlice& slice : shard.slices) EXPECT_THAT(slice.tensor, HasSubstr(".lora_"));

  const double trained = events("r", "eval").back().at("loss");
  EXPECT_LT(trained, events("r", "eval").front().at("loss").get<double>() - 0.01);
  succeed({"export", "r", "merged"});
  succeed({"export", "r", "adapter", "--adapter"});
  const Words data = {"--data", "eval.npy", "--seq-len", "16"};
  for (const char* model : {"r", "merged", "adapter"})
    EXPECT_NEAR(eval_loss(Words{model} + data), trained, 1e-5) << model;
  const Words prompt = {"--prompt-ids", "3,24", "--max-tokens", "9"};
  EXPECT_EQ(succeed(Words{"generate", "adapter", "--tensor", "2"} + prompt).out,
            succeed(Words{"generate", "merged"} + prompt).out);

  std::filesystem::rename(at("base"), at("moved"));
  for (const char* model : {"r", "adapter"}) {
    expect_refusal(Words{"eval", model} + data, "with --base");
    EXPECT_NEAR(eval_loss(Words{model, "--base", "moved"} + data), trained, 1e-5);
  }
  expect_refusal({"export", "r", "other", "--base", "merged"}, "merged has the hash");
  succeed(train("r", lora + Words{"model.from=moved", "train.steps=13"}));
  expect_refusal(train("r", lora + Words{"model.from=merged"}), "the initial state of the weights");
}

TEST_F(FrozenWeights, WhatCannotGoOnIsRefusedByName) {
  make_model("base");
  succeed(train("r", lora));
  expect_refusal(train("r", lora + Words{"lora.rank=4"}), "lora.rank was 3, and is now 4");
  expect_refusal(train("r", {"model.from=base"}), "[lora] was there");
  expect_refusal(train("r", lora + Words{"distill.teacher=base"}), "distill.teacher was absent");
  expect_refusal(train("new", lora + Words{"lora.targets=lm_head"}), "They are: down_proj");
  expect_refusal(train("new", lora + Words{"lora.base=nf4"}), "multiples of 64");
  expect_refusal(train("new", {"dpo.beta=0.2"}), "[dpo] is for records");
  expect_refusal(train("new", pairs + Words{"data.eval=eval.npy"}), "eval.npy is not");
  expect_refusal(train("new", {"distill.teacher=base", "model.config.vocab_size=102"}),
                 "They must be the same");
  expect_refusal({"export", "base-run", "out", "--adapter"}, "trains all its weights");

  succeed({"export", "r", "adapter", "--adapter"});
  expect_refusal(train("new", {"model.from=adapter"}), "Give it as lora.from");
  expect_refusal(train("new", lora + Words{"lora.from=adapter", "lora.alpha=1"}),
                 "Leave the key out");
  // A branch has no frozen weights of its own, and finds them as its parent does.
  succeed({"branch", "r", "branched"});
  succeed(train("branched", lora + Words{"train.steps=14", "distill.teacher=base"}));
}

TEST_F(FrozenWeights, PairsThatTeachNothingOrAreNotReadAsPairsAreReported) {
  const auto messages_for = [&](const std::string& more) {
    write_file_atomically(at("pairs.jsonl"),
                          R"({"prompt": "p", "chosen": "a", "rejected": "b")" + more + "}\n" +
                              R"({"prompt": "q", "chosen": "c", "rejected": "c")" + more + "}\n");
    return succeed(Words{"prepare", "run.toml"} + set(pairs + Words{"data.seq_len=4"})).err;
  };
  EXPECT_THAT(messages_for(""), HasSubstr("left out 1 pair of 2"));
  EXPECT_THAT(messages_for(R"(, "text": "some words")"), HasSubstr("is not trained by DPO"));
  EXPECT_THAT(messages_for(R"(, "input": "i")"), HasSubstr("\"input\", which is not read"));
}

TEST_F(FrozenWeights, DpoScoresItsReferenceOnceAndAgainIfThatIsLost) {
  const Words settings =
      pairs + Words{"train.exact=true", "data.held_out=0.2", "optimizer.lr=1e-3"};
  succeed(train("whole", settings));
  const std::vector<Json> steps = lines("whole/metrics.jsonl");
  EXPECT_NEAR(steps.front().at("loss"), std::log(2.0), 1e-7);
  EXPECT_EQ(steps.front().at("reward_margin"), 0);
  EXPECT_EQ(steps.back().at("reward_accuracy"), 1);
  const Json last = events("whole", "eval").back();
  EXPECT_GT(last.at("reward_margin"), 0.1);
  EXPECT_NEAR(eval_loss({"whole"}), last.at("loss"), 1e-5);

  succeed(train("r", settings + Words{"train.stop_at=5"}, 3));
  write_file_atomically(at("r/reference-margins.bin"), std::string(64, 'x'));
  succeed(train("r", settings, 2));
  EXPECT_EQ(hash("r"), hash("whole"));
  std::filesystem::remove(at("r/reference-margins.bin"));
  EXPECT_NEAR(eval_loss({"r"}), last.at("loss"), 1e-5);

  succeed(train("diloco", pairs + Words{"parallel.sync_every=3", "optimizer.lr=1e-3"}, 2));
  EXPECT_NEAR(losses("diloco").front(), std::log(2.0), 1e-5);
  EXPECT_LT(losses("diloco").back(), 0.6);
}

}  // namespace
}  // namespace grappe::test
