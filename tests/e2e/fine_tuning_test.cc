// Tests supervised fine-tuning (SFT) on conversations end to end, and sharded exports.
#include "data/tokenizer/byte_level.h"
#include "e2e/project.h"
#include "io/json_file.h"

namespace grappe::test {
namespace {

// Answers end with <|end|>. It is also the padding token, and only the chat template names it as a
// stop.
class FineTuning : public Project {
 protected:
  static constexpr int kEndOfTurn = 257;

  FineTuning() {
    Json tokenizer = Json::parse(byte_tokenizer_json());
    tokenizer["added_tokens"].push_back(
        {{"id", kEndOfTurn}, {"content", "<|end|>"}, {"special", true}});
    make_folders(at("words"));
    write_json_file(at("words/tokenizer.json"), tokenizer);
    write_file_atomically(at("words/chat_template.jinja"),
                          "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}\r\n");
    std::string table = "prompt,completion\n";
    for (int i = 0; i < 60; ++i)
      table += fmt::format("{0}{1}?,{0}!<|end|>\n", i % 3, std::string(i % 7, '.'));
    write_file_atomically(at("answers.csv"), table);
  }

  const Words answers = {
      "data.train=answers.csv",       "data.eval=[]",    "data.held_out=0.2",
      "data.tokenizer=words",         "data.seq_len=20", "model.config.vocab_size=258",
      "model.config.pad_token_id=257"};
};

TEST_F(FineTuning, TheEndOfATurnIsTrainedAndExportedAsAStop) {
  succeed(
      train("r", answers + Words{"train.steps=120", "optimizer.lr=0.01", "checkpoint.every=500"}));
  succeed({"export", "r", "out"});
  const Json answer = Json::parse(succeed({"generate", "out", "--prompt", "2..?", "--json"}).out);
  EXPECT_EQ(answer.at("ids"), (Json{'2', '!', kEndOfTurn}));
  EXPECT_EQ(read_json_object(at("out/generation_config.json")).at("eos_token_id"),
            (Json{256, kEndOfTurn}));
  for (const std::string name : {"tokenizer.json", "chat_template.jinja"})
    EXPECT_EQ(read_file(at("out/" + name), 1e6), read_file(at("words/" + name), 1e6));
  const Json later = Json::parse(succeed({"eval", "r", "--json"}).out);
  EXPECT_EQ(later.at("tokens"), events("r", "eval").back().at("tokens"));
  EXPECT_NEAR(later.at("loss"), events("r", "eval").back().at("loss"), 1e-4);
}

TEST_F(FineTuning, AMixtureWithTextHasOneHashOnEveryLayoutAndAcrossAResume) {
  const Words exact =
      answers + Words{"train.exact=true", "train.micro_batch=1", "parallel.tensor=1",
                      "data.train=[{path='answers.csv', weight=2}, {path='train.npy', weight=1}]"};
  succeed(train("one", exact));
  succeed(train("many", exact + Words{"parallel.pipeline=2", "train.stop_at=5"}, 4));
  succeed(train("many", exact + Words{"parallel.shard=all"}, 3));
  EXPECT_EQ(hash("many"), hash("one"));
  EXPECT_EQ(losses("many"), losses("one"));
  expect_refusal(train("one", exact + Words{"data.shuffle=false"}), "data.shuffle was true");
}

TEST_F(Project, AnExportInShardsReplacesAndIsReplaced) {
  succeed(train("r", {"model.config.vocab_size=12000", "model.config.tie_word_embeddings=false",
                      "train.steps=1"}));
  const auto loss = [&] {
    return succeed({"eval", "out", "--data", "eval.npy", "--seq-len", "8"}).out;
  };
  succeed({"export", "r", "out"});
  const std::string whole = loss();
  succeed({"export", "r", "out", "--max-shard-mb", "1"});
  EXPECT_FALSE(std::filesystem::exists(at("out/model.safetensors")));
  EXPECT_TRUE(std::filesystem::exists(at("out/model-00003-of-00003.safetensors")));
  EXPECT_EQ(loss(), whole);
  succeed({"export", "r", "out"});
  EXPECT_FALSE(std::filesystem::exists(at("out/model.safetensors.index.json")));
  expect_refusal({"export", "r", "run.toml", "--format", "gguf"}, "is not a GGUF file");
  expect_refusal({"export", "r", "r.gguf"}, "GGUF needs a tokenizer");
}

}  // namespace
}  // namespace grappe::test
