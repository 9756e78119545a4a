// Tests the defaults for what a run file leaves out, and that a run keeps the values that it
// resolved.
#include "e2e/project.h"
#include "io/json_file.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// A pretrained model in base/, 200 records, and two.toml with nothing but these.
class Defaults : public Project {
 protected:
  Defaults() {
    write_file_atomically(at("text.txt"), std::string(300, 'a'));
    succeed(train("first", {"data.train=text.txt", "data.eval=[]", "model.config.vocab_size=257",
                            "train.steps=1"}));
    succeed({"export", "first", "base"});
    std::string lines;
    for (int i = 0; i < 200; ++i)
      lines += fmt::format("{{\"prompt\": \"{:020}\", \"completion\": \"yes\"}}\n", i);
    write_file_atomically(at("answers.jsonl"), lines);
    write_file_atomically(at("two.toml"), "model.from = 'base'\ndata.train = 'answers.jsonl'\n");
  }

  static Words two(const Words& settings = {}) {
    return Words{"train", "two.toml"} + set(settings);
  }
  std::string settings() const { return read_file(at("runs/two/settings.toml"), 1e6); }
};

TEST_F(Defaults, TwoKeysGiveThreeEpochsAtAFineTuningRate) {
  EXPECT_THAT(succeed(two()).err,
              HasSubstr("auto: data.seq_len = 32, train.batch = 12, train.steps = 50, "
                        "optimizer.lr = 2e-05, optimizer.warmup_steps = 2"));
  const std::vector<Json> metrics = lines("runs/two/metrics.jsonl");
  ASSERT_EQ(metrics.size(), 50);
  EXPECT_EQ(metrics[0]["lr"], 1e-5);
  EXPECT_EQ(metrics.back()["epoch"], 3.0);
  EXPECT_THAT(settings(), HasSubstr("version = \"grappe "));
  EXPECT_THAT(settings(), HasSubstr(at("answers.jsonl").string()));
  succeed({"train", "runs/two/settings.toml", "--set", "run.dir=" + at("again").string()});
  EXPECT_EQ(losses("again"), losses("runs/two"));
}

TEST_F(Defaults, LengthsComeInEpochsOrTokensAndTheLongestRecordFits) {
  const auto steps_of = [&](const Words& settings) {
    return Json::parse(
               succeed(Words{"plan", "two.toml", "--json", "--cluster", "h100", "--workers", "1"} +
                       set(settings))
                   .out)
        .at("steps");
  };
  EXPECT_EQ(steps_of({"train.epochs=0.5", "train.batch=10"}), 10);
  EXPECT_EQ(steps_of({"train.steps=3", "train.tokens=1.6M", "train.batch=10"}), 5000);
  write_file_atomically(at("long.jsonl"),
                        Json{{"prompt", "q"}, {"completion", std::string(1500, 'a')}}.dump());
  EXPECT_THAT(succeed(two({"data.train=long.jsonl", "train.steps=1"})).err,
              HasSubstr("data.seq_len = 1504"));
}

TEST_F(Defaults, WhatWasDecidedStaysAndTheRateNeverJumps) {
  succeed(two({"optimizer.lr=1e-3"}));
  EXPECT_THAT(succeed(two({"train.steps=200"})).err,
              HasSubstr("optimizer.lr = 0.001, optimizer.warmup_steps = 2"));
  succeed(two({"run.dir=broken", "optimizer.lr=1e-3"}));
  succeed(two({"run.dir=broken", "train.steps=200", "train.stop_at=53"}));
  succeed(two({"run.dir=broken"}));
  const std::vector<Json> metrics = lines("runs/two/metrics.jsonl");
  const std::vector<Json> resumed = lines("broken/metrics.jsonl");
  for (size_t i = 2; i < 200; ++i) {
    EXPECT_LT(metrics.at(i)["lr"].get<double>(), 1.5 * metrics[i - 1]["lr"].get<double>()) << i;
    EXPECT_EQ(resumed.at(i)["lr"], metrics[i]["lr"]) << i;
  }
  EXPECT_NEAR(metrics[101]["lr"], 5e-4, 1e-9);
}

TEST_F(Defaults, APretrainedModelIsEvaluatedFirstAndEachNamedSetAlone) {
  succeed(two({"data.eval=[{name='text', path='text.txt'}, {name='ids', path='eval.npy'}]",
               "train.steps=2"}));
  const std::vector<Json> evaluations = events("runs/two", "eval");
  ASSERT_EQ(evaluations.size(), 2);
  const Json& first = evaluations[0];
  EXPECT_EQ(first.at("step"), 0);
  double loss_sum = 0;
  for (const auto& [name, file] : {std::pair("text", "text.txt"), std::pair("ids", "eval.npy")}) {
    const Json alone =
        Json::parse(succeed({"eval", "base", "--data", file, "--seq-len", "32", "--json"}).out);
    EXPECT_NEAR(first.at("sets").at(name).at("loss"), alone.at("loss"), 1e-5);
    loss_sum += alone.at("loss").get<double>() * alone.at("tokens").get<double>();
  }
  EXPECT_NEAR(first.at("loss"), loss_sum / first.at("tokens").get<double>(), 1e-5);
  EXPECT_EQ(Json::parse(succeed({"eval", "runs/two", "--json"}).out).at("sets").size(), 2);
}

TEST_F(Defaults, TheTokenizerWarningIsOnlyForAnotherTokenizer) {
  Json tokenizer = read_json_object(at("base/tokenizer.json"));
  write_file_atomically(at("same.json"), tokenizer.dump(3));
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  write_json_file(at("other.json"), tokenizer);
  EXPECT_THAT(succeed(two({"data.tokenizer=same.json", "train.steps=1"})).err,
              Not(HasSubstr("warning")));
  EXPECT_THAT(succeed(two({"data.tokenizer=other.json", "train.steps=1", "run.dir=other"})).err,
              HasSubstr("suit only their own tokenizer"));
}

TEST_F(Defaults, InitGivesABaseModelATemplateThatItsExportCarries) {
  const std::string chat =
      R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})";
  make_folders(at("chats"));
  for (const char* name : {"chats/train.jsonl", "chats/test.jsonl"})
    write_file_atomically(at(name), chat);
  expect_refusal(two({"data.train=chats"}), "Set data.chat_template");
  const Words init = {"init", "--model", "base", "--data", "chats", "work/run.toml"};
  succeed(init);
  expect_refusal(init, "work/run.toml exists");
  succeed({"init", "--model", "base", "--data", "chats", "--lora", "lora.toml"});
  EXPECT_THAT(read_file(at("lora.toml"), 10'000),
              testing::ContainsRegex("\n.lora.\n.*lr = 0.0002\n"));
  EXPECT_THAT(succeed({"prepare", "work/run.toml", "--show", "1"}).out,
              HasSubstr("### User\nq\n\n### Assistant\n⟦a<|endoftext|>⟧"));
  write_file_atomically(at("table.csv"), "q,a\n2+2?, 4\n");
  succeed(Words{"init", "--model", "base", "--data", "table.csv", "table.toml"} +
          set({"data.prompt_field=q", "data.completion_field=a"}));
  EXPECT_THAT(succeed({"prepare", "table.toml", "--show", "1"}).out, HasSubstr("2+2?⟦ 4"));
  EXPECT_THAT(succeed({"prepare", "table.toml", "--set", "data.chat_template=work/run.jinja"}).err,
              HasSubstr("is not used for them"));
  succeed({"train", "work/run.toml"});
  EXPECT_EQ(events("work/runs/run", "eval").size(), 2);
  succeed({"export", "work/run.toml", "out"});
  EXPECT_EQ(read_file(at("out/chat_template.jinja"), 1e6), read_file(at("work/run.jinja"), 1e6));
}

TEST_F(Project, TheBestCheckpointStays) {
  // The training and evaluation data have little in common, so the held-out loss soon rises.
  write_ids(at("other.npy"), std::vector<int32_t>(40, 7));
  succeed(train(
      "r", {"data.eval=other.npy", "eval.every=1", "checkpoint.every=auto", "checkpoint.keep=1"},
      2));
  const std::vector<Json> evaluations = events("r", "eval");
  const Json best =
      std::ranges::min(evaluations, {}, [](const Json& event) { return event.at("loss"); });
  ASSERT_LT(best.at("step"), 12);
  EXPECT_THAT(succeed({"export", "r", "out", "--step", "best"}).err,
              HasSubstr("exported step " + best.at("step").dump() + " "));
  const std::filesystem::directory_iterator kept(at("r/checkpoints"));
  EXPECT_EQ(std::distance(begin(kept), end(kept)), 2);
}

TEST_F(Project, AUrlIsNeverALocalPath) {
  succeed(train("r", {"train.steps=1"}));
  for (const Words& command :
       {train("gs://bucket/x"), Words{"export", "r", "gs://bucket/x"},
        Words{"branch", "r", "gs://bucket/x"},
        Words{"prepare", "run.toml", "--out", "gs://bucket/x.npy"},
        Words{"report", "r", "--out", "gs://bucket/x"},
        Words{"sweep", "run.toml", "--grid", "run.seed=1,2", "--dir", "gs://bucket/x"}})
    expect_refusal(command, "is a URL");
  EXPECT_FALSE(std::filesystem::exists(at("gs:")));
}

TEST_F(Defaults, AnExportReplacesOnlyItsOwnAndNeverMixesWithAnother) {
  succeed(two({"train.steps=2", "checkpoint.every=1", "model.config.vocab_size=12000",
               "optimizer.lr=0.1"}));
  for (const char* out : {"a", "a.gguf"}) {
    succeed({"export", "runs/two", out});
    succeed({"export", "runs/two", out});
    expect_refusal({"export", "first", out}, "--force");
    succeed({"export", "first", out, "--force"});
  }
  const auto export_of = [](const char* step, const char* out) {
    return Words{"export", "runs/two", out, "--step", step, "--max-shard-mb", "1"};
  };
  const auto loss_of = [&](const char* out) {
    return succeed({"eval", out, "--data", "eval.npy", "--seq-len", "8"}).out;
  };
  succeed(export_of("1", "one"));
  succeed(export_of("2", "two"));
  Process first(at(""), export_of("1", "both"));
  Process second(at(""), export_of("2", "both"));
  EXPECT_EQ(first.wait().code, 0);
  EXPECT_EQ(second.wait().code, 0);
  EXPECT_EQ(
      loss_of("both"),
      loss_of(read_json_object(at("both/grappe_export.json")).at("step") == 1 ? "one" : "two"));
}

}  // namespace
}  // namespace grappe::test
