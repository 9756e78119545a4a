// Tests Muon on drawn layouts against one worker. tests/interop compares that one with PyTorch.
#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "support/draws.h"
#include "support/training.h"

namespace grappe::test {
namespace {

class MuonLayout : public testing::TestWithParam<int> {};

TEST_P(MuonLayout, MatchesOneWorkerAndKeepsItsBitsInExactMode) {
  const bool fine_tunes = GetParam() >= kPairwiseRuns;
  DrawnRun run =
      fine_tunes ? draw_fine_tuning(GetParam() - kPairwiseRuns) : pairwise_run(GetParam());
  Workload& work = run.work;
  work.matrix_optimizer = muon();
  SCOPED_TRACE(work.model.family + ": " + run.layout.describe());
  const auto backend = make_cpu_backend(1);
  if (!fine_tunes) {
    expect_alike(train_steps(work, run.layout, *backend, 2),
                 train_steps(work, {.micro_batch = static_cast<int>(work.batch)}, *backend, 2));
  }
  run.layout.exact = true;
  run.layout.type = run.is_bf16 ? DType::bf16 : DType::f32;
  expect_exact(work, run.layout, 2);
}

INSTANTIATE_TEST_SUITE_P(Seeds, MuonLayout, testing::Range(0, kPairwiseRuns + kFineTuningMethods));

double iteration_flops(const Workload& work, const Layout& layout, int rank) {
  const RankPlan plan = plan_rank(work, layout, rank);
  double flops = 0;
  bool is_committed = false;
  for (const Instruction& instruction : plan.programs.at(ProgramKind::train).instructions) {
    is_committed = is_committed || instruction.op.is<ops::Commit>();
    if (!instruction.op.is_grouped_matmul()) continue;
    EXPECT_FALSE(is_committed);
    flops += instruction.cost().flops;
  }
  return flops;
}

TEST(MuonLayouts, TheIterationsAreSharedOutEvenlyAndComeBeforeTheCommit) {
  const Workload work{.model = tiny_model({{"num_hidden_layers", 8}}),
                      .seq_len = 4,
                      .batch = 8,
                      .optimizer = adamw(),
                      .matrix_optimizer = muon()};
  const double all = iteration_flops(work, {}, 0);
  ASSERT_GT(all, 0);
  for (const Layout& layout :
       {Layout{.mesh = {.dp_replicate = 8}},
        Layout{.mesh = {.dp_shard = 8}, .shard = Shard::optimizer},
        Layout{.mesh = {.tensor = 2, .dp_shard = 2, .dp_replicate = 2}, .shard = Shard::all}}) {
    for (int rank = 0; rank < 8; ++rank)
      EXPECT_DOUBLE_EQ(iteration_flops(work, layout, rank), all / 8);
  }
}

}  // namespace
}  // namespace grappe::test
