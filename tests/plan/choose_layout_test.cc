// Tests the automatic choice of a parallel layout, for speed and under memory limits.
#include "plan/choose_layout.h"

#include <cmath>
#include <set>

#include "backend/cpu/cpu_backend.h"
#include "plan/estimate.h"
#include "plan/plan_samples.h"
#include "support/expect.h"

namespace grappe::test {
namespace {

Plan choose(const LayoutConstraints& constraints, int64_t process_bytes = kPlenty) {
  return choose_layout(sizeable_work(), constraints,
                       plan_target(*make_cpu_backend(1, cpu::Bf16Instructions::none),
                                   {kPlenty, process_bytes}, constraints.workers));
}

TEST(ChooseLayout, GivesUpSpeedForMemoryUntilNothingFits) {
  const int64_t reserved =
      make_cpu_backend(1, cpu::Bf16Instructions::none)->traits().reserved_bytes;
  Plan plan = choose({.workers = 4});
  EXPECT_EQ(plan.layout.describe(),
            "data 4, tensor 1, pipeline 1, shard optimizer over 4, micro-batch 2");
  const double fastest_s = plan.time.step_s();
  while (plan.layout.recompute == Recompute::none) {
    const Plan leaner = choose({.workers = 4}, plan.memory.peak_bytes + reserved - 1);
    ASSERT_LT(leaner.memory.peak_bytes, plan.memory.peak_bytes);
    plan = leaner;
  }
  EXPECT_GT(plan.time.step_s(), 1.2 * fastest_s);
  EXPECT_REJECTED(choose({.workers = 4}, 100'000'000), "does not fit in memory");
}

TEST(ChooseLayout, IsAsFastAsTheBestOfAllLayouts) {
  std::set<std::string> chosen;
  for (const char* keys : {"", "gpus_per_node = 2\nnetwork_gb_per_s = 0.2", "memory_gb = 4.2"}) {
    const DescribedCluster cluster(keys);
    const PlanTarget target = cluster.target();
    const Workload work = sizeable_work(16, 4);
    const DeviceTraits traits = cluster.gpu.traits();
    Estimator estimator(work, traits, target.costs);
    double best_s = INFINITY;
    for (const Layout& layout : candidate_layouts(work, {.workers = 4}, traits)) {
      const LayoutCost cost = layout_cost(work, layout, target.backend, target.costs);
      if (cost.memory.fits(target.limits, traits)) best_s = std::min(best_s, cost.time.step_s());
      // The estimate must be a lower bound, or it could rule out a layout that fits.
      EXPECT_LE(estimator.estimate(layout).peak_bytes, cost.memory.peak_bytes) << layout.describe();
    }
    const Plan plan = choose_layout(work, {.workers = 4}, target);
    EXPECT_LE(plan.time.step_s(), 1.05 * best_s + 0.005) << keys;
    EXPECT_EQ(survey_layouts(work, {.workers = 4}, target)[0].layout.describe(),
              plan.layout.describe());
    chosen.insert(plan.layout.describe());
  }
  EXPECT_EQ(chosen.size(), 3);
}

TEST(ChooseLayout, AnExactRunTakesTheSmallestTensorDegreeThatFits) {
  // With one sequence, a second tensor-parallel rank is the only way to be faster.
  const Workload work = sizeable_work(1);
  const auto backend = make_cpu_backend(1, cpu::Bf16Instructions::none);
  const auto plan_with = [&](bool exact, int64_t bytes) {
    const LayoutConstraints constraints{
        .workers = 2,
        .parallel = {.pipeline = 1, .shard = Shard::none, .recompute = Recompute::block},
        .exact = exact};
    return choose_layout(work, constraints, plan_target(*backend, {kPlenty, bytes}, 2));
  };
  EXPECT_EQ(plan_with(false, kPlenty).layout.mesh.tensor, 2);
  const Plan roomy = plan_with(true, kPlenty);
  EXPECT_EQ(roomy.layout.mesh.tensor, 1);
  EXPECT_EQ(plan_with(true, roomy.memory.peak_bytes).layout.mesh.tensor, 2);
}

TEST(ChooseLayout, ShardingDividesTheStateEvenly) {
  const auto whole = static_cast<double>(12 * sizeable_work().model.parameter_count());
  for (const int workers : {2, 3, 8}) {
    const Plan plan = choose({.workers = workers, .parallel = {.shard = Shard::all}});
    EXPECT_NEAR(static_cast<double>(plan.memory.state_bytes) * workers / whole, 1, 0.001);
  }
}

TEST(ChooseLayout, AnExactRunsChoicesDoNotDependOnTheWorkers) {
  for (const int workers : {1, 2, 3, 5, 8, 32}) {
    const Layout layout = choose({.workers = workers, .exact = true}).layout;
    EXPECT_EQ(layout.micro_batch, 2);
    EXPECT_EQ(layout.mesh.tensor, 1);
  }
}

TEST(ChooseLayout, AnImpossibleLayoutNamesTheNearestThatWork) {
  EXPECT_REJECTED(choose({.workers = 4, .parallel = {.tensor = 4}}), "2 key-value heads");
  EXPECT_REJECTED(choose({.workers = 4, .parallel = {.tensor = 4}}),
                  "nearest that work:\n  tensor = 2, pipeline = 1 (data 2)");
  EXPECT_REJECTED(choose({.workers = 4, .parallel = {.pipeline = 3}}),
                  "tensor = 1, pipeline = 3 with --workers 6");
  EXPECT_REJECTED(choose({.workers = 14, .parallel = {.pipeline = 14}}), "only 12 layers");
  EXPECT_REJECTED(choose({.workers = 4, .parallel = {.shard_group = 3}}),
                  "must divide the data degree");
  Workload diloco = sizeable_work();
  diloco.optimizer = make_optimizer(kOptimizer, /*sync_every=*/5);
  EXPECT_REJECTED(candidate_layouts(diloco, {.workers = 4, .parallel = {.shard = Shard::all}},
                                    make_cpu_backend(1, cpu::Bf16Instructions::none)->traits()),
                  "Set parallel.shard_group");
}

}  // namespace
}  // namespace grappe::test
