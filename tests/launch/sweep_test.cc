// Tests a sweep's search space, halving and results, and that version 1 sweeps and job records
// still open.
#include <gmock/gmock.h>

#include "launch/job_record.h"
#include "launch/sweep/results.h"

namespace grappe::test {
namespace {

using sweep::SuccessiveHalving;
using sweep::trials_of;
using testing::ElementsAre;

TEST(SweepSpace, AGridSplitsOnlyAtItsOwnCommas) {
  const auto trials = trials_of({{"a=[1,2],{x=1,y=2}", R"(b="p,\"q",it's)"}, {}});
  EXPECT_THAT(trials,
              ElementsAre(ElementsAre("a=[1,2]", R"(b="p,\"q")"), ElementsAre("a=[1,2]", "b=it's"),
                          ElementsAre("a={x=1,y=2}", R"(b="p,\"q")"),
                          ElementsAre("a={x=1,y=2}", "b=it's")));
  for (const char* wrong : {"a", "a=1,", "a=1,1", "a=[1", "run.dir=a,b"})
    EXPECT_THROW(trials_of({{wrong}, {}}), InputError) << wrong;
  for (const char* wrong : {"a=1", "a=2:1", "a=log:0:1", "a=x:y"})
    EXPECT_THROW(trials_of({{}, {wrong}}), InputError) << wrong;
  EXPECT_THROW(trials_of({{"a=1,2"}, {"b=1:2"}, sweep::kMaxTrials}), InputError);
}

TEST(SweepSpace, DrawsAreSeededAndSpreadOverTheirRanges) {
  const sweep::Space space{{}, {"lr=log:1e-5:1e-1", "n=1:3", "c=x,y"}, 3000};
  std::map<std::string, int> counts;
  for (const auto& trial : trials_of(space)) {
    ++counts[std::stod(trial[0].substr(3)) < 1e-3 ? "low" : "high"];
    ++counts[trial[1]];
    ++counts[trial[2]];
  }
  EXPECT_EQ(counts.size(), 7);
  for (const auto& [value, count] : counts)
    EXPECT_NEAR(count, value.starts_with("n=") ? 1000 : 1500, 100) << value;
  EXPECT_EQ(trials_of(space), trials_of(space));
  EXPECT_NE(trials_of(space), trials_of({{}, space.random, space.draws, 1}));
}

SuccessiveHalving halving_of(int trials, int factor) {
  return {std::vector<sweep::Trial>(trials, {{"a=1"}, 900}), factor};
}

TEST(SuccessiveHalving, EachRoundKeepsTheBestAndAFailureGivesItsPlaceAway) {
  SuccessiveHalving halving = halving_of(9, 3);
  EXPECT_EQ(halving.last_step(0, 0), 100);
  for (const size_t trial : halving.pending())
    halving.add_loss(trial, 10.0 - static_cast<double>(trial));
  EXPECT_THAT(halving.pending(), ElementsAre(8, 7, 6));
  for (const size_t trial : halving.pending()) halving.add_loss(trial, trial == 7 ? 0.5 : 1);
  EXPECT_THAT(halving.pending(), ElementsAre(7));
  halving.add_failure(7, "it diverged", true);
  EXPECT_THAT(halving.pending(), ElementsAre(6));
  halving.add_loss(6, 0.9);
  EXPECT_THAT(halving.pending(), ElementsAre());
  EXPECT_THAT(halving.ranking(), ElementsAre(6, 8, 5, 4, 3, 2, 1, 0, 7));
  EXPECT_EQ(halving_of(9, 1).last_step(0, 0), 900);
}

TEST(SuccessiveHalving, VersionOneResumesAndTriesAgainWhatDidNotDiverge) {
  SuccessiveHalving halving = halving_of(3, 2);
  halving.resume(Json::parse(R"({"format_version": 1, "halving": 2, "trials": [
      {"settings": ["a=1"], "steps": 900, "losses": [2.5], "failure": "", "diverged": false},
      {"settings": ["a=1"], "steps": 900, "losses": [], "failure": "the disk is full", "diverged": false},
      {"settings": ["a=1"], "steps": 900, "losses": [], "failure": "it diverged", "diverged": true}]})"));
  EXPECT_THAT(halving.pending(), ElementsAre(1));
  EXPECT_THROW(halving_of(4, 2).resume(halving.to_json()), InputError);
}

TEST(SweepResults, CsvKeepsTextAsText) {
  EXPECT_EQ(sweep::as_csv({{"a,b", "say \"x\"", "=1+1", "-1e-3", "-x"}}),
            "\"a,b\",\"say \"\"x\"\"\",\"'=1+1\",-1e-3,\"'-x\"\n");
}

TEST(JobRecord, VersionOneOpens) {
  const TemporaryFolder folder;
  make_folders(folder.path() / "jobs");
  write_file_atomically(folder.path() / "jobs/jobs.json",
                        R"({"format_version": 1, "scheduler": "slurm", "id": "7",
      "extra_id": "8", "namespace": "", "context": "", "min_nodes": 1, "workers_per_node": 1})");
  EXPECT_EQ(JobRecord::read(RunDirectory(folder.path())).value().extra_id, "8");
}

}  // namespace
}  // namespace grappe::test
