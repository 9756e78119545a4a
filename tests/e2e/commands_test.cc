// Tests the command line end to end: training, decoding, export, bad input, shell completion and
// installation.
#include <cmath>

#include "base/text.h"
#include "config/run_file.h"
#include "data/read/npy.h"
#include "e2e/project.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

TEST_F(Project, TrainsAndReportsEachStep) {
  const Outcome outcome =
      succeed(train("r", {"train.steps=60", "eval.every=25", "checkpoint.keep=2"}));
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err,
              testing::ContainsRegex("\nstep 1/60  loss [0-9.]+ .* tokens/s  [0-9a-z]+ left\n"));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("\r")));
  EXPECT_LT(losses("r").at(59), losses("r").at(0) - 1.5);

  const Json line = lines("r/metrics.jsonl").at(1);
  for (const char* field : {"grad_norm", "step_s", "tokens_per_s", "time"})
    EXPECT_GT(line.at(field), 0);
  EXPECT_EQ(line.at("lr"), 0.01);
  EXPECT_EQ(line.at("tokens"), 2 * 7 * 16);
  EXPECT_EQ(line.at("workers"), 1);
  EXPECT_EQ(events("r", "checkpoint").size(), 15);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(at("r/checkpoints")), {}), 2);
  ASSERT_EQ(events("r", "eval").size(), 3);

  const double held_out = events("r", "eval").back().at("loss");
  succeed({"export", "r", "out"});
  for (const Words& model : {Words{"r"},
                             {"run.toml", "--set", "run.dir=r"},
                             {"out", "--data", "eval.npy", "--seq-len", "16"}}) {
    const Json result =
        Json::parse(succeed(Words{"eval", "--json", "--device", "cpu"} + model).out);
    EXPECT_NEAR(result.at("loss"), held_out, 1e-5);
    EXPECT_NEAR(result.at("perplexity"), std::exp(held_out), 1e-2);
    EXPECT_EQ(result.at("tokens"), 80);
  }
}

TEST_F(Project, TheThreadCountChangesNoBit) {
  const Words larger = {"model.config.hidden_size=128", "model.config.intermediate_size=300",
                        "data.seq_len=75", "train.micro_batch=4", "train.steps=3"};
  succeed(train("one", larger));
  succeed(train("three", larger + Words{"run.threads=3"}));
  EXPECT_EQ(hash("one"), hash("three"));
  succeed(train("seed", larger + Words{"run.seed=1"}));
  EXPECT_NE(hash("one"), hash("seed"));
}

TEST_F(Project, LearnsATextAndSaysItBack) {
  std::string records;
  for (int i = 0; i < 40; ++i) records += "{\"text\": \"Grüße, world!\"}\n";
  write_file_atomically(at("text.jsonl"), records);
  write_file_atomically(at("least.toml"), R"(
    model.config = {hidden_size = 32, intermediate_size = 64, num_hidden_layers = 1, num_attention_heads = 2}
    data.train = "*.jsonl")");
  EXPECT_EQ(succeed({"prepare", "least.toml", "--out", "ids.npy"}).out,
            "train: 640 tokens, 0 samples\n");
  EXPECT_EQ(npy_ids(File(at("ids.npy"), File::Mode::read)).count, 640);
  succeed(Words{"train", "least.toml", "--workers", "1"} +
          set({"data.seq_len=21", "train.steps=100", "train.batch=8", "optimizer.lr=0.01"}));

  EXPECT_EQ(succeed({"generate", "runs/least", "--prompt", "Gr"}).out, "Grüße, world!\n");
  succeed({"export", "runs/least", "out", "--dtype", "bf16"});
  EXPECT_EQ(succeed({"generate", "out"}).out, "Grüße, world!\n");
  const auto sample = [&](const char* seed) {
    return succeed({"generate", "out", "--temperature", "5", "--seed", seed, "--json"}).out;
  };
  EXPECT_EQ(sample("1"), sample("1"));
  EXPECT_NE(sample("1"), sample("2"));
}

TEST_F(Project, SpareEmbeddingRowsSurviveImportAndExport) {
  write_file_atomically(at("a.txt"), std::string(100, 'a'));
  succeed(train("first", {"model.config.vocab_size=300", "data.train=a.txt"}));
  succeed({"export", "first", "base", "--step", "00000008"});
  write_file_atomically(at("again.toml"),
                        "model.from = 'base'\ndata.train = 'a.txt'\ndata.seq_len = 8\ntrain.steps "
                        "= 1\noptimizer.lr = 0");
  succeed({"train", "again.toml"});
  succeed({"export", "runs/again", "out"});
  expect_refusal({"export", "again.toml", "base"}, "the weights that this run started from");
  EXPECT_EQ(read_weights(at("out/model.safetensors")).at("model.embed_tokens.weight").size(),
            300 * 24);
  for (const std::string name :
       {"model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json"}) {
    EXPECT_TRUE(read_file(at("out/" + name), 1e6) == read_file(at("base/" + name), 1e6)) << name;
  }
}

TEST_F(Project, BadInputExitsWithTwoBeforeTrainingStarts) {
  succeed(train("first"));
  succeed({"export", "first", "cut"});
  std::filesystem::resize_file(at("cut/model.safetensors"), 30'000);
  expect_refusal(train("r", {"model.from=cut"}), "model.safetensors is truncated");
  expect_refusal(train("r", {"train.stpes=3"}), "Did you mean train.steps?");
  expect_refusal(train("r", {"model.config.vocab_size=90"}),
                 "outside the model's vocabulary (vocab_size = 90)");
  write_file_atomically(at("bare.toml"),
                        replaced(read_file(at("run.toml"), 10'000), "vocab_size", "# "));
  expect_refusal({"train", "bare.toml"}, "vocab_size is missing. Set that, or set data.tokenizer");
  expect_refusal(train("r", {"data.seq_len=485"}),
                 "data.train has 485 tokens, and one sample of length 485 needs 486");
  expect_refusal(
      train("r", {"model.config.hidden_size=65536", "model.config.intermediate_size=1000000"}),
      "does not fit in memory");
  expect_refusal(train("r", {"data.train=nothing/*.txt"}), "data.train: no data file");
  expect_refusal(train("r", {"model.from=./nothing"}), "there is no folder");
  expect_refusal(train("r", {"parallel.tensor=3"}, 3),
                 "The nearest that work:\n  tensor = 1, pipeline = 1 (data 3)");
  expect_refusal(train("r", {"model.config.hiden_size=8"}),
                 "--set model.config.hiden_size=8: unknown key");
  expect_refusal(train("r", {"data.train=**/*.csv"}), "no data file matches");
  expect_refusal({"prepare", "run.toml", "--out", "eval.npy"}, "own data files");
  EXPECT_FALSE(std::filesystem::exists(at("r")));

  make_folders(at("mine/model"));
  expect_refusal(train("mine"), "not part of a Grappe run");
  expect_refusal({"export", "first", "mine"}, "not an earlier export");
  expect_refusal({"export", "first", "out", "--step", "5"}, "It has: 4, 8, 12");
  expect_refusal({"export", "mine", "out"}, "not a run directory");
  expect_refusal({"generate", "first", "--prompt", "a"}, "has no tokenizer.json");
  expect_refusal({"train", "absent.toml"}, "No such file");
  expect_refusal({"trian"}, "Did you mean train?");
  expect_refusal({"train", "run.toml", "--workers", "0"}, "--workers");
}

TEST_F(Project, AskingForCudaWithoutADriverNamesTheDriver) {
  const Outcome outcome = grappe(train("r", {"run.device=cuda"}), {{"CUDA_VISIBLE_DEVICES=-1"}});
  EXPECT_EQ(outcome.code, 2);
  // On a machine with a driver, a build without the GPU back end names that library instead.
  EXPECT_THAT(outcome.err,
              testing::AnyOf(HasSubstr("the NVIDIA driver"), HasSubstr("libgrappe-cuda.so")));
  EXPECT_THAT(succeed(train("r", {"run.device=auto"}), {{"CUDA_VISIBLE_DEVICES=-1"}}).err,
              HasSubstr("on CPU"));
}

TEST_F(Project, OpensTheGpuBackEndWhereThereIsADriver) {
  if (!std::filesystem::exists(Path(GRAPPE_PROGRAM).parent_path() / "libgrappe-cuda.so"))
    GTEST_SKIP() << "built without the GPU back end";
  // Any library can stand in for a driver that loads and finds no GPU.
  std::filesystem::copy_file(GRAPPE_WRITE_FAULTS, at("libcuda.so.1"));
  const char* inherited = std::getenv("LD_LIBRARY_PATH");
  const Outcome outcome = grappe(train("r", {"run.device=cuda"}),
                                 {{fmt::format("LD_LIBRARY_PATH={}:{}", at("").string(),
                                               inherited != nullptr ? inherited : "")}});
  EXPECT_EQ(outcome.code, 2);
  EXPECT_THAT(outcome.err, HasSubstr("the NVIDIA driver"));
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("does not load")));
}

TEST_F(Project, PrintsARanksProgram) {
  const std::string text = succeed(Words{"program", "run.toml", "--workers", "4", "--rank", "3"} +
                                   set({"parallel.pipeline=2"}))
                               .out;
  for (const char* part : {"# rank 3 of 4", "receive<forward_in>", "cross_entropy",
                           "reduce_scatter<dp_shard>", "all_reduce<tied>", "adamw"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
}

TEST_F(Project, BashCompletesCommandsOptionsChoicesAndKeys) {
  const auto offers = [&](const std::string& line) {
    const std::string script = "source '" GRAPPE_SOURCE R"(/deploy/completion/grappe.bash'
        printf -v COMP_LINE '%q %s' "$0" "$1"; COMP_POINT=${#COMP_LINE}
        _grappe 2>/dev/null; echo -n "${COMPREPLY[*]}")";
    return succeed({line}, {.program = {"/bin/bash", "-c", script, GRAPPE_PROGRAM}}).out;
  };
  EXPECT_EQ(offers("tra"), "train trace");
  EXPECT_EQ(offers("--v"), "--version");
  EXPECT_EQ(offers("submit "), "k8s slurm");
  EXPECT_EQ(offers("submit --set a=b --print s"), "slurm");
  EXPECT_EQ(offers("submit slurm --r"), "");  // those are hidden
  EXPECT_EQ(offers("export a b --dtype "), "bf16 fp32");
  EXPECT_EQ(offers("export a b --dtype=b"), "bf16");
  EXPECT_EQ(offers("train run.toml --set run.dir= --w"), "--workers");
  EXPECT_EQ(offers("train --set 'train.st"), "train.steps= train.stop_at=");
  EXPECT_EQ(offers("train --set train.steps="), "");
  EXPECT_EQ(offers("train "), "");
  EXPECT_EQ(offers("unknown --"), "");
}

TEST_F(Project, AnInstalledTreeTrainsAfterItIsMoved) {
  const Path build = Path(GRAPPE_PROGRAM).parent_path();
  succeed({"--install", build, "--prefix", at("first")}, {.program = {GRAPPE_CMAKE}});
  std::filesystem::rename(at("first"), at("a new place"));
  const ProcessOptions installed{.program = {at("a new place/bin/grappe")}};
  succeed(train("run", {}, 2), installed);
  EXPECT_FALSE(losses("run").empty());
  const std::string version = succeed({"--version"}, installed).out;
  EXPECT_EQ(version, succeed({"--version"}).out);
  EXPECT_EQ(version.find("cuda: no ") == std::string::npos,
            std::filesystem::exists(build / "libgrappe-cuda.so"));

  std::filesystem::copy(GRAPPE_PROGRAM, at("alone"));
  EXPECT_THAT(succeed({"--version"}, {.program = {at("alone")}}).out,
              HasSubstr("parquet: no libgrappe-parquet.so beside the program"));
}

}  // namespace
}  // namespace grappe::test
