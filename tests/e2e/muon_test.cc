// Tests whole runs with Muon: across layouts, through kills, and from a branch of an AdamW run.
#include <csignal>

#include "e2e/live_run.h"

namespace grappe::test {
namespace {

TEST_F(Project, MuonHasOneHashOnEveryLayout) {
  const Words muon =
      sparse_model() + Words{"optimizer.name=muon", "train.exact=true", "parallel.tensor=1"};
  succeed(train("one", muon));
  succeed(train("zero", muon + Words{"parallel.shard=optimizer", "parallel.expert=1"}, 3));
  succeed(train("mixed",
                muon + Words{"parallel.shard=all", "parallel.expert=2", "parallel.pipeline=2",
                             "train.stop_at=7"},
                4));
  succeed(train("mixed", muon + Words{"parallel.shard=none"}, 2));
  EXPECT_EQ(hash("zero"), hash("one"));
  EXPECT_EQ(hash("mixed"), hash("one"));
  succeed(train("adamw", muon + Words{"optimizer.name=adamw"}));
  EXPECT_NE(hash("adamw"), hash("one"));
}

TEST_F(LiveRun, MuonKeepsItsBitsThroughKills) {
  const Words muon = {"optimizer.name=muon", "parallel.tensor=1"};
  Process run(at(""), endless(muon + Words{"parallel.shard=optimizer"}, 3), on_slow_disk());
  for (size_t kills = 0; kills < 3; ++kills) {
    await_training(3);
    ::kill(pid_of(static_cast<int>(kills)), SIGKILL);
    await([&] { return events("r", "recovery").size() > kills; });
  }
  succeed({"stop", "r"});
  EXPECT_EQ(run.wait().code, 75);
  expect_undisturbed(muon);
}

TEST_F(Project, OnlyABranchTurnsFromAdamWToMuonAndNoneTurnsBack) {
  succeed(train("parent", {"train.stop_at=4"}));
  expect_refusal(train("parent", {"optimizer.name=muon"}), "`grappe branch`");
  succeed({"branch", "parent", "child"});
  succeed(train("child", {"optimizer.name=muon"}, 2));
  EXPECT_LT(losses("child").back(), losses("child")[3]);
  succeed({"branch", "child", "grandchild"});
  expect_refusal(train("grandchild"), "keeps no second moment");
}

TEST_F(Project, MuonIsDiLoCosInnerOptimizer) {
  const Words diloco = {"optimizer.name=muon", "parallel.sync_every=3", "optimizer.moments=8bit"};
  succeed(train("whole", diloco, 2));
  succeed(train("resumed", diloco + Words{"train.stop_at=5"}, 2));
  succeed(train("resumed", diloco, 2));
  EXPECT_EQ(hash("resumed"), hash("whole"));
  EXPECT_LT(losses("whole").back(), losses("whole").front());
}

}  // namespace
}  // namespace grappe::test
