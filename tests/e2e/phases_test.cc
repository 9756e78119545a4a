// Tests runs with [[phase]]: against the same run as branches, through failures, and their
// refusals.
#include <csignal>
#include <fstream>
#include <numeric>
#include <regex>

#include "e2e/live_run.h"
#include "io/system.h"

namespace grappe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The second phase has another batch. The third cuts the same tokens at another length, and mixes
// in new ones.
class Phases : public LiveRun {
 protected:
  Phases() {
    write_ids(at("train.npy"), learnable_ids(16 * 300 + 5, 101));
    write_ids(at("anneal.npy"), learnable_ids(2000, 101, 7));
    std::ofstream(at("run.toml"), std::ios::app) << "[[phase]]\nstart = 6\n"
                                                 << second[0] << "\n[[phase]]\nstart = \"75%\"\n"
                                                 << third[1] << "\n"
                                                 << third[2] << "\n";
  }

  void expect_same_as(const std::string& run, const std::string& other) const {
    EXPECT_EQ(hash(run), hash(other)) << run;
    EXPECT_EQ(losses(run), losses(other)) << run;
  }

  std::vector<Json> column(const std::string& run, const char* key) const {
    std::vector<Json> values;
    for (const Json& line : lines(run + "/metrics.jsonl")) values.push_back(line.at(key));
    return values;
  }

  const Words exact = {"train.exact=true", "train.steps=16", "parallel.tensor=1",
                       "checkpoint.every=5", "checkpoint.keep=9"};
  const Words second = {"train.batch=10"};
  const Words third =
      second + Words{"data.seq_len=24",
                     "data.train=[{path='train.npy',weight=1},{path='anneal.npy',weight=2}]"};
};

TEST_F(Phases, ThreePhasesEndWithTheBitsOfThreeBranches) {
  EXPECT_THAT(succeed(train("whole", exact, 2)).err,
              HasSubstr("phase 3: steps 13 to 16, with 10 sequences of 24 tokens"));
  EXPECT_EQ(column("whole", "tokens").back(), 6 * 7 * 16 + 6 * 10 * 16 + 4 * 10 * 24);
  EXPECT_EQ(events("whole", "phase").size(), 2);
  EXPECT_THAT(events("whole", "resize"), testing::IsEmpty());

  const Words plain = exact + Words{"phase=[]"};
  succeed(train("a", plain + Words{"train.stop_at=6"}));
  succeed({"branch", "a", "b"});
  succeed(train("b", plain + second + Words{"train.stop_at=12"}));
  succeed({"branch", "b", "c"});
  succeed(train("c", plain + third));
  expect_same_as("c", "whole");
  for (const char* key : {"lr", "tokens", "epoch"})
    EXPECT_EQ(column("c", key), column("whole", key));

  succeed({"train", "whole/settings.toml", "--set", "run.dir=" + at("again").string()});
  expect_same_as("again", "whole");
}

// Rank 0 is held in a sync, which for these steps only a phase's last checkpoint makes.
TEST_F(Phases, KillsAtEachBoundaryChangeNoBit) {
  succeed(train("whole", exact));
  for (const bool kills_all : {false, true}) {
    std::filesystem::remove_all(at("r"));
    const Words command =
        train("r", exact + Words{"checkpoint.every=1000", "parallel.shard=optimizer"}, 2);
    std::optional<Process> run(std::in_place, at(""), command, on_slow_disk());
    for (const int64_t boundary : {6, 12}) {
      write_file_atomically(at("creep"), "");
      await_step("r", boundary - 2);
      const pid_t victim = kills_all ? -run->pid() : pid_of(1);
      hold_disk();
      await_step("r", boundary);
      await_held_sync();
      ::kill(victim, SIGKILL);
      if (kills_all) run->wait();
      release_disk();
      if (kills_all) {
        await([&] { return status()["state"] == "interrupted"; });
        run.emplace(at(""), command, on_slow_disk());
      }
    }
    EXPECT_EQ(run->wait().code, 0) << run->errors();
    EXPECT_EQ(events("r", kills_all ? "start" : "recovery").size(), kills_all ? 3 : 2);
    expect_same_as("r", "whole");
  }
}

TEST_F(Phases, ResumesBranchesAndRollbacksFindTheirPhase) {
  succeed(train("whole", exact));
  for (const char* stop : {"6", "7", "12", "13", "end"})
    succeed(train("stopped", exact + Words{fmt::format("train.stop_at={}", stop)}));
  expect_same_as("stopped", "whole");
  for (const char* step : {"5", "6", "10", "15"}) {
    succeed({"branch", "whole", step, "--step", step});
    succeed(train(fmt::format("'{}'", step), exact));
    expect_same_as(step, "whole");
  }

  succeed(train("damaged", exact + Words{"train.stop_at=7"}));
  for (const char* step : {"step-00000006", "step-00000007"}) {
    for (const Path& file : entries_of(at("damaged/checkpoints") / step)) {
      if (file.extension() == ".safetensors") std::filesystem::resize_file(file, 100);
    }
  }
  succeed(train("damaged", exact));
  EXPECT_EQ(events("damaged", "start").back().at("step"), 5);
  expect_same_as("damaged", "whole");
}

TEST_F(Phases, APhaseThatHasBegunIsFixedAndLaterOnesAreFree) {
  succeed(train("r", exact + Words{"train.stop_at=8", "phase=[{start='25%', train.batch=10}]"}));
  expect_refusal(train("r", exact + Words{"phase=[{start='25%', train.batch=9}]"}),
                 "phase 2: cannot resume");
  expect_refusal(train("r", exact + Words{"phase=[{start=3, train.batch=10}]"}),
                 "phase 2 began after step 4, and its start is now 3");
  const Words longer = {"run.dir=r", "train.steps=40", "phase=[{start='25%', train.batch=10}]"};
  EXPECT_THAT(succeed(Words{"prepare", "run.toml"} + set(longer)).out,
              HasSubstr("phase 2, after step 4\n"));
  succeed(train("r",
                exact + Words{"train.steps=40",
                              "phase=[{start='25%', train.batch=10}, {start=30, train.batch=1}]"}));
  EXPECT_EQ(column("r", "tokens").back(), (4 * 7 + 26 * 10 + 10) * 16);
}

TEST_F(Phases, EvalGivesEachCheckpointTheLossThatItsPhaseLogged) {
  succeed(train("r", exact + Words{"phase=[{start=6, data.seq_len=24, data.eval='anneal.npy'}]",
                                   "data.eval=eval.npy", "eval.every=5"}));
  const std::vector<Json> logged = events("r", "eval");
  ASSERT_GE(logged.size(), 5);
  for (const Json& event : logged) {
    const std::string step = event.at("step").dump();
    const Json later = Json::parse(succeed({"eval", "r", "--json", "--step", step}).out);
    EXPECT_EQ(later.at("tokens"), event.at("tokens")) << step;
    EXPECT_NEAR(later.at("loss"), event.at("loss"), 1e-4) << step;
  }
}

TEST_F(Phases, NoPhaseEvaluatesOnWhatAnEarlierOneTrainedOn) {
  const Words holding_out = {"data.eval=[]", "data.held_out=0.1"};
  for (const Words& settings :
       {Words{"phase=[{start=4, data.held_out=0.1}]"},
        holding_out + Words{"phase=[{start=4, data.held_out=0.2}]"},
        holding_out + Words{"phase=[{start=4, data.train=['train.npy','anneal.npy']}]"},
        holding_out + Words{"phase=[{start=4, data.seq_len=24}]"}})
    expect_refusal(train("r", settings), "would evaluate on tokens that phase 1 trains on");
  expect_refusal(train("r", {"data.train=['train.npy','anneal.npy']",
                             "phase=[{start=4, data.eval='anneal.npy'}]"}),
                 "anneal.npy, which phase 1 trains on");
  succeed(train("r", holding_out + Words{"phase=[{start=4, train.batch=3}, {start=8, "
                                         "data.train='anneal.npy', data.seq_len=24}]"}));
}

TEST_F(Phases, WithALengthInTokensPercentagesAreOfTheTokens) {
  succeed(train("r", {"train.tokens=2240", "phase=[{start='50%', train.batch=14}]"}));
  EXPECT_EQ(losses("r").size(), 15);
  EXPECT_EQ(events("r", "phase").at(0).at("step"), 10);
  EXPECT_EQ(column("r", "tokens").back(), 2240);
}

TEST_F(Phases, AResumeWithoutALengthKeepsTheOneThatItHad) {
  const std::string file = read_file(at("run.toml"), 1 << 20);
  std::ofstream(at("run.toml")) << std::regex_replace(file, std::regex("\nsteps = 12"), "");
  const Words phases = {"phase=[{start='50%', train.batch=14}]"};
  for (const auto& [length, steps] : {std::pair("tokens=2240", 15), std::pair("steps=8", 8)}) {
    const std::string run = "r" + std::to_string(steps);
    succeed(train(run, phases + Words{std::string("train.") + length, "train.stop_at=2"}));
    succeed(train(run, phases));
    EXPECT_EQ(losses(run).size(), steps);
  }
}

TEST_F(Phases, ABranchCountsItsParentsTokensAtTheParentsBatch) {
  succeed(train("parent", {"train.steps=10", "phase=[]"}));
  succeed({"branch", "parent", "r"});
  const Words changed = {"train.batch=1", "phase=[{start='75%', train.batch=5}]"};
  expect_refusal(train("r", changed + Words{"train.epochs=1"}),
                 "needs train.steps or train.tokens");
  // Of 1,600 tokens the parent had 1,120. Five steps of 16 lead to 75%, and five of 80 to the end.
  succeed(train("r", changed + Words{"train.tokens=1600", "train.stop_at=12"}));
  succeed(train("r", changed + Words{"train.tokens=1600"}));
  EXPECT_EQ(events("r", "phase").back().at("step"), 15);
  EXPECT_EQ(losses("r").size(), 20);
  EXPECT_EQ(column("r", "tokens").back(), 1600);
}

TEST_F(Phases, NoTokenIsRepeatedWhenTheLengthChanges) {
  std::vector<int32_t> ids(961);
  std::iota(ids.begin(), ids.end(), 0);
  write_ids(at("train.npy"), ids);
  std::vector<int> seen;
  for (int step = 1; step <= 5; ++step) {
    std::istringstream samples(
        succeed(Words{"prepare", "run.toml", "--json", "--step", std::to_string(step)} +
                set({"model.config.vocab_size=1000", "train.batch=4",
                     "phase=[{start=3, data.seq_len=24}]"}))
            .out);
    for (std::string line; std::getline(samples, line);) {
      const std::vector<int> labels = Json::parse(line).at("labels");
      std::ranges::copy_if(labels, std::back_inserter(seen), [](int label) { return label >= 0; });
    }
  }
  EXPECT_EQ(seen.size(), 3 * 4 * 16 + 2 * 4 * 24);
  std::ranges::sort(seen);
  EXPECT_EQ(std::ranges::adjacent_find(seen), seen.end());
}

TEST_F(Phases, EachIsPlannedAndCheckedBeforeTheFirstStep) {
  const Json plan = Json::parse(
      succeed({"plan", "run.toml", "--json", "--cluster", "h100", "--workers", "1"}).out);
  std::vector<Json> sizes;
  for (const Json& phase : plan.at("phases")) sizes.push_back(phase.at("tokens_per_step"));
  EXPECT_THAT(sizes, ElementsAre(7 * 16, 10 * 16, 10 * 24));
  for (const auto& [phases, message] : std::vector<std::pair<std::string, std::string>>{
           {"[{start=4, data.train='absent.npy'}]", "phase 2: "},
           {"[{start=4, data.seq_len=4000}]", "phase 2: "},
           {"[{start=4, parallel.pipeline=2}]", "phase 2: this layout cannot run on 1 worker"},
           {"[{start=4, train.batch=1000000, train.micro_batch=1000000, data.seq_len=64}]",
            "phase 2: "},
           {"[{start=4, optimizer.lr=1}]", "optimizer.lr holds for the whole run"},
           {"[{start=4, train.bach=1}]", "Did you mean train.batch?"},
           {"[{train.batch=1}]", "needs a start"},
           {"[{start='100%'}]", "phase.start must be"},
           {"[{start=12}]", "so it has no step"},
           {"[{start=5}, {start=4}]", "Put the phases in order"}}) {
    expect_refusal(train("r", {"phase=" + phases}), message, {.data_limit_bytes = 2'000'000'000});
    EXPECT_FALSE(std::filesystem::exists(at("r")));
  }
}

}  // namespace
}  // namespace grappe::test
