// Tests the parsing of run files, their overrides and their error messages, and checks the keys and
// defaults in docs/run-file.md.
#include "config/run_file.h"

#include <regex>

#include "base/json.h"
#include "config/settings_text.h"
#include "config/store_url.h"
#include "support/expect.h"

namespace grappe {
namespace {

constexpr std::string_view kLeast = "[model]\nfrom = 'm'\n[data]\ntrain = ['a.txt']\n";

RunConfig parse(std::string_view more, const std::vector<std::string>& overrides = {}) {
  return parse_run_file(std::string(kLeast) + std::string(more), "jobs/first.toml", overrides);
}

TEST(RunFile, TheReferenceHasEveryKeyAndNoOtherWithItsTrueDefault) {
  const std::regex row(R"(\| `(\w+\.\w+)` \| (?:(?:`([^`]+)`|([\d.e-]+)) \|)?.*)");
  std::istringstream page(read_file(GRAPPE_SOURCE "/docs/run-file.md", 1e6));
  std::vector<std::string> keys;
  const std::string tables = "[lora]\n[dpo]\n[distill]\nteacher = 't'";
  const RunConfig unset = parse(tables);
  int defaults = 0;
  std::smatch match;
  for (std::string line; std::getline(page, line) && line != "## What auto means";) {
    if (!std::regex_match(line, match, row)) continue;
    keys.push_back(match[1]);
    const std::string value = match.str(2) + match.str(3);
    if (value.empty()) continue;
    RunConfig config = parse(tables, {keys.back() + "=" + value});
    config.common = unset.common;
    // These two stay open until lora.from has been read.
    if (config.lora->rank == kDefaultLoraRank) config.lora->rank.reset();
    if (config.lora->targets == std::vector<std::string>()) config.lora->targets.reset();
    EXPECT_TRUE(config == unset) << line;
    ++defaults;
  }
  EXPECT_THAT(keys, testing::UnorderedElementsAreArray(run_file_keys()));
  EXPECT_EQ(std::ssize(keys) - defaults, 13);  // keys whose default is a path, or that have none
}

TEST(RunFile, TheRunDirectoryIsNamedAfterTheFile) {
  EXPECT_EQ(parse("").run.dir, "jobs/runs/first");
}

TEST(RunFile, TakesEveryKeyOfTheInterface) {
  const RunConfig config = parse(R"(eval = []
tokenizer = "bytes"
seq_len = 64
shuffle = false
[run]
dir = "out"
seed = 3
device = "auto"
threads = "auto"
[train]
steps = 1e4
micro_batch = 2
precision = "bf16"
exact = true
[optimizer]
lr = 1
schedule = "wsd"
warmup_steps = 7
betas = [0.8, 0.99]
eps = 1e-6
weight_decay = 0
clip_norm = 2.0
[parallel]
tensor = "auto"
pipeline = 2
shard = "all"
recompute = "block"
sync_every = 1
[checkpoint]
every = "1h30m"
[cluster]
store = "etcds://a.example,10.0.0.2:99,[::1]:7/team/run/"
min_workers = 1
timeout_s = 10
)");
  EXPECT_THAT(config.cluster.store.endpoints,
              testing::ElementsAre("a.example:2379", "10.0.0.2:99", "[::1]:7"));
  EXPECT_TRUE(config.cluster.store.uses_tls);
  EXPECT_EQ(config.cluster.store.prefix, "/team/run");
  for (const char* url :
       {"etcd://", "etcd://a,", "etcd://a:0", "etcd://a:b", "etcd://::1", "etcd://a/b c", "a:1"})
    EXPECT_FALSE(parse_store_url(url)) << url;
  EXPECT_EQ(config.run.dir, "jobs/out");
  EXPECT_EQ(config.train.steps, 10'000);
  EXPECT_EQ(config.train.precision, Precision::bf16);
  EXPECT_EQ(config.optimizer.beta1, 0.8);
  EXPECT_EQ(config.optimizer.schedule, Schedule::wsd);
  EXPECT_EQ(config.parallel.tensor, std::nullopt);
  EXPECT_EQ(config.parallel.shard, Shard::all);
  EXPECT_EQ(config.checkpoint.every.seconds, 5400);
}

TEST(RunFile, OverridesAreTomlOrPlainText) {
  const RunConfig config =
      parse("[model.config]\nhidden_size = 8\nvocab_size = 9",
            {"data.train=['x', 'y']", "run.dir=/a b/\"c\"", "checkpoint.every=10m",
             "model.config.hidden_size=16", "train.steps=5", "train.steps=6"});
  EXPECT_THAT(config.data.train.at(1).paths, testing::ElementsAre("y"));
  EXPECT_EQ(config.run.dir, "/a b/\"c\"");
  EXPECT_EQ(config.checkpoint.every.seconds, 600);
  EXPECT_EQ(config.train.steps, 6);
  EXPECT_EQ(Json::parse(config.model.config_json), (Json{{"hidden_size", 16}, {"vocab_size", 9}}));
}

TEST(RunFile, UnknownKeysNameTheirLineAndTheNearestKey) {
  EXPECT_REJECTED(parse("seq_lne = 3"),
                  "first.toml:5: unknown key data.seq_lne. Did you mean data.seq_len?");
  EXPECT_REJECTED(parse("[train]\nlr = 3"), ":6: unknown key train.lr. Did you mean optimizer.lr?");
  EXPECT_REJECTED(parse("[optimiser]\neps = 3"), "Did you mean optimizer.eps?");
  EXPECT_REJECTED(parse("", {"train.step=3"}),
                  "--set train.step=3: unknown key train.step. Did you mean train.steps?");
}

TEST(RunFile, AbsentFeaturesAndOtherTrainersKeysAreCalledSo) {
  EXPECT_REJECTED(parse("[lora]\nr = 8"), "unknown key lora.r. Did you mean lora.rank?");
  EXPECT_REJECTED(parse("[lora]\nlora_dropout = 0.1"), "This Grappe has no dropout");
  EXPECT_REJECTED(parse("[train]\nnum_train_epochs = 3"), "Did you mean train.epochs?");
  EXPECT_REJECTED(parse("cutoff_len = 3"), "Did you mean data.seq_len?");
  EXPECT_REJECTED(parse("[colour]\nof_sky = 3"), "docs/run-file.md lists the keys");
}

TEST(RunFile, TheSettingsOfARunHaveEveryKeyAndReadBackTheSame) {
  RunConfig config = parse(R"(eval = [{name = "a\"\u007f", path = ["x", "y"], field = "f"}]
seq_len = 9
[run]
dir = "/out"
[model.config]
rope_scaling = {factor = 2.0, "odd key" = 1}
[lora]
rank = 3
alpha = 0.5
targets = ["q_proj"]
from = "/adapter"
[dpo]
[distill]
teacher = "/teacher"
[train]
steps = 7
batch = 3
[moe]
balance = "bias"
balance_weight = 0.25
[optimizer]
lr = 1e-7
warmup_steps = 2
[checkpoint]
every = "1.5s"
[cluster]
store = "etcds://[::1]:9,b/team/run"
tls_ca = "/a"
tls_cert = "/b"
tls_key = "/c"
credentials = "/d"
[observe]
listen = "[::1]:80")");
  RunConfig again =
      parse_run_file(settings_text(config, {{"version", "v"}}), "jobs/first.toml", {});
  // Not in `common`: 18 keys that are compared as paths, and the run length in its two other units.
  EXPECT_EQ(again.common.size() + 19 + 2, run_file_keys().size());
  again.common = config.common;
  again.model.config_locations = config.model.config_locations;
  EXPECT_TRUE(again == config);
}

TEST(RunFile, BadValuesSayWhatIsExpected) {
  EXPECT_REJECTED(parse("seq_len = 0"),
                  ":5: data.seq_len must be \"auto\" or a whole number from 1");
  EXPECT_REJECTED(parse("seq_len = 1.5"), "not 1.5");
  EXPECT_REJECTED(parse("shuffle = 'yes'"), "true or false");
  EXPECT_REJECTED(parse("", {"optimizer.lr=nan"}), "optimizer.lr must be \"auto\" or a number");
  EXPECT_REJECTED(parse("", {"optimizer.betas=[0.9, 1]"}), "below 1");
  EXPECT_REJECTED(parse("", {"parallel.shard=zero"}),
                  R"(one of "auto", "none", "optimizer", "all")");
  EXPECT_REJECTED(parse("", {"checkpoint.every=10 minutes"}), "a duration such as");
  EXPECT_REJECTED(parse("[train]\nsteps = 1\nepochs = 1"), "only one of");
  EXPECT_REJECTED(parse("", {"train.tokens=10GB"}), "\"10B\"");
  EXPECT_REJECTED(parse("", {"optimizer.warmup_steps=0.03"}),
                  "a percentage such as \"3%\", not 0.03");
  EXPECT_REJECTED(parse("", {"steps"}), "expected KEY=VALUE");
  EXPECT_REJECTED(parse("", {"train.exact=true", "parallel.sync_every=2"}), "cannot be combined");
  EXPECT_REJECTED(parse("seq_len = "), "first.toml:5: not valid TOML");
  EXPECT_REJECTED(parse_run_file("[data]\ntrain = 'a'", "r.toml", {}), "no model");
  EXPECT_REJECTED(parse_run_file("[model]\nfrom = 'a'", "r.toml", {}), "no data");
}

TEST(RunFile, ReadsWhatWindowsSaves) {
  EXPECT_EQ(
      parse_run_file("\xEF\xBB\xBF[model]\r\nfrom = 'm'\r\n[data]\r\ntrain = 'a'", "r.toml", {})
          .model.from,
      "m");
  std::string wide = "\xFF\xFE";
  for (const char letter : std::string_view("model.from = 'm'\r\ndata.train = 'a'"))
    wide += {letter, '\0'};
  EXPECT_EQ(parse_run_file(wide, "r.toml", {}).model.from, "m");
  const TemporaryFolder folder;
  make_folders(folder.path() / "corpus");
  EXPECT_EQ(resolve_path(folder.path(), "corpus\\a.txt"), folder.path() / "corpus/a.txt");
  EXPECT_REJECTED(parse("eval = \"corpus\\data.txt\""), "Write paths with /");
}

TEST(RunFile, SourcesHaveWeightsAndFields) {
  const auto train = [](const std::string& list) { return parse("", {"data.train=" + list}); };
  const DataSource code =
      train("[{path='a', weight=3}, {path=['b', 'c'], weight=0.5, field='f'}]").data.train.at(1);
  EXPECT_THAT(code.paths, testing::ElementsAre("b", "c"));
  EXPECT_EQ(code.weight, 0.5);
  EXPECT_EQ(code.field, "f");
  EXPECT_REJECTED(train("['a', {path='b', weight=1}]"), "Give each one");
  EXPECT_REJECTED(train("[{path='b', weigth=1}]"), "unknown key weigth");
  EXPECT_REJECTED(train("[{weight=1}]"), "needs a path");
  EXPECT_REJECTED(parse("eval = 'a'\nheld_out = 0.1"), "Drop one of the two");
}

TEST(RunFile, BoundsNesting) {
  std::string key;
  for (int i = 0; i < 100'000; ++i) key += "a.";
  EXPECT_REJECTED(parse(key + "a = 1"), "more than 256 parts");
  EXPECT_REJECTED(parse("a = " + std::string(100'000, '[')), "not valid TOML");
}

}  // namespace
}  // namespace grappe
