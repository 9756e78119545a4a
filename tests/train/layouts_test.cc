// Tests that random parallel layouts train as one worker does, and bitwise so in exact mode.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "base/text.h"
#include "health/policies/load_balancer.h"
#include "infer/evaluation.h"
#include "io/system.h"
#include "models/family.h"
#include "support/draws.h"
#include "support/expect.h"
#include "support/training.h"
#include "train/audit.h"

namespace grappe::test {
namespace {

int draw_count() {
  return static_cast<int>(parse_integer(environment("GRAPPE_DRAWS")).value_or(kPairwiseRuns));
}

class DrawnLayout : public testing::TestWithParam<int> {};

// The batches have unequal target counts. train_steps also checks that all copies of a tensor are
// bitwise equal: tied embeddings across stages, and norms across tensor-parallel ranks.
TEST_P(DrawnLayout, MatchesOneWorkerOnOneWholeBatch) {
  const DrawnRun run = pairwise_run(GetParam());
  const Workload& work = run.work;
  const Layout& layout = run.layout;
  SCOPED_TRACE(work.model.family + ": " + layout.describe());
  const auto backend = make_cpu_backend(1);
  expect_alike(train_steps(work, layout, *backend, 3),
               train_steps(work, {.micro_batch = static_cast<int>(work.batch)}, *backend, 3));
}

TEST_P(DrawnLayout, IsExactInEitherPrecision) {
  auto [work, layout, is_bf16] = pairwise_run(GetParam());
  layout.exact = true;
  layout.type = is_bf16 ? DType::bf16 : DType::f32;
  expect_exact(work, layout, 2);
}

// An audit runs between the steps, and then the micro-batches are redistributed by random speeds.
TEST_P(DrawnLayout, PassesAuditsAndIsExactWithAnyMicroBatchCounts) {
  DrawnRun run = pairwise_run(GetParam());
  Workload& work = run.work;
  Layout& layout = run.layout;
  if (layout.data() == 1) layout.mesh.dp_replicate = 2;
  work.audits = true;
  work.batch = int64_t{3} * layout.data() * layout.micro_batch - 1;
  layout.exact = GetParam() % 3 != 0;
  if (layout.exact) layout.expert_chunks = 1;
  SCOPED_TRACE(layout.describe());
  Dice dice(GetParam());
  LoadBalancer balancer(static_cast<int>(ceil_div(work.batch, layout.micro_batch)), layout.data(),
                        layout.lock_step());
  std::vector<double> costs(layout.data());
  for (double& cost : costs) cost = dice.between(1, 9);
  for (int lap = 0; lap < 2; ++lap) balancer.observe({1, 0, costs});
  Layout uneven = layout;
  uneven.micro_batch_counts = balancer.micro_batch_counts();
  check_for_deadlock(work, uneven);

  const auto backend = make_cpu_backend(1);
  const Trajectory actual = train_steps(
      work, layout, *backend, 2, [&](Worker& worker, const WorkerEnvironment& environment) {
        const Batch sample = uneven_batch(work, 1, {0, 1}, layout.micro_batch);
        worker.gather_weights();
        EXPECT_EQ(Auditor(worker, environment).compare(sample).finding, "");
        worker.set_micro_batch_counts(balancer.micro_batch_counts());
      });
  const Trajectory expected = train_steps(work, one_data_rank(layout), *backend, 2);
  if (!layout.exact) return expect_alike(actual, expected);
  EXPECT_EQ(actual.losses, expected.losses);
  EXPECT_TRUE(actual.weights == expected.weights);
}

INSTANTIATE_TEST_SUITE_P(Seeds, DrawnLayout, testing::Range(0, draw_count()));

// The audit of a step that looks wrong must not gather the weights, or they would agree again.
TEST(Layouts, AnAuditWithinAStepFindsAWeightThatChangedInItsOwnersShard) {
  const Workload work{
      .model = tiny_model(), .seq_len = 4, .batch = 2, .optimizer = adamw(), .audits = true};
  const Layout layout{.mesh = {.dp_shard = 2}, .shard = Shard::optimizer};
  on_each_rank(2, *make_cpu_backend(1), [&](const WorkerEnvironment& environment) {
    Worker worker(work, layout, environment);
    load_random_weights(worker, work);
    start_step(worker, work, 1);
    if (environment.rank == 0)
      worker.memory(worker.plan().state.master_region(0))[2] ^= std::byte{1};
    EXPECT_THAT(Auditor(worker, environment).compare(uneven_batch(work, 1, {0, 1}, 1)).finding,
                testing::HasSubstr("the weights differ"));
    environment.exit_barrier();
  });
}

TEST(Layouts, TensorParallelChunksMatchOneWorker) {
  const Workload work{.model = tiny_model({{"attention_bias", true}, {"mlp_bias", true}}),
                      .seq_len = 12,
                      .batch = 5,
                      .optimizer = adamw(),
                      .masks_documents = true};
  const auto backend = make_cpu_backend(1);
  const Trajectory expected = train_steps(work, {}, *backend, 2);
  // Two chunks, and then four.
  for (const Layout& layout :
       {Layout{.mesh = {.tensor = 2, .dp_shard = 2}, .shard = Shard::all, .head_rows = 8},
        Layout{.mesh = {.tensor = 2, .pipeline = 2},
        .recompute = Recompute::block,
        .schedule = PipelineSchedule::zero_bubble,
        .micro_batch = 2,
        .head_rows = 8}}) {
    SCOPED_TRACE(layout.describe());
    expect_alike(train_steps(work, layout, *backend, 2), expected);
  }
}

TEST(Layouts, EveryPairOfOptionsMeetsInTheDrawnRuns) {
  using Setting = std::pair<std::string, std::string>;
  std::set<Setting> settings;
  for (int seed = 1000; seed < 1200; ++seed) {
    for (const auto& [option, value] : options_of(draw_run(seed))) settings.emplace(option, value);
  }
  std::set<std::pair<Setting, Setting>> met;
  for (int index = 0; index < kPairwiseRuns; ++index) {
    const auto options = options_of(pairwise_run(index));
    for (const auto& a : options) {
      for (const auto& b : options) met.emplace(a, b);
    }
  }
  for (const Setting& a : settings) {
    for (const Setting& b : settings)
      EXPECT_TRUE(a.first == b.first || met.contains({a, b}))
          << a.first << " " << a.second << " never meets " << b.first << " " << b.second;
  }
}

TEST(Layouts, EachSampleIsEvaluatedOnceEvenWhereRanksHaveNone) {
  const TemporaryFolder folder;
  const std::vector<Path> files = {folder.path() / "ids.npy"};
  write_ids(files[0], learnable_ids(9 * 7 + 1, 101));
  const std::vector<TokenizedPart> parts =
      tokenize(std::vector<Corpus>{{files}}, {}, {101}, {}, "data");
  const Dataset data = cut_into_samples(parts, {.seq_len = 9}, 0, "data").rest;
  const Workload work{.model = tiny_model(), .seq_len = 9, .evaluates = true};
  const auto loss = [&](const Layout& layout, int64_t samples) {
    std::atomic<double> result = 0;
    on_each_rank(layout.workers(), *make_cpu_backend(1), [&](const WorkerEnvironment& environment) {
      Worker worker(work, layout, environment);
      load_random_weights(worker, work);
      result = evaluate(worker, data, samples, environment.stop_requested).value().loss();
      environment.exit_barrier();
    });
    return result.load();
  };
  for (const int64_t samples : {1, 7}) {
    for (const Layout& layout : {Layout{.mesh = {.dp_replicate = 5}, .micro_batch = 2},
                                 Layout{.mesh = {.dp_shard = 3}, .shard = Shard::all},
                                 Layout{.mesh = {.tensor = 2, .pipeline = 2, .dp_replicate = 2}}}) {
      EXPECT_NEAR(loss(layout, samples), loss({}, samples), 1e-5) << layout.describe();
    }
  }
  EXPECT_GT(std::abs(loss({}, 6) - loss({}, 7)), 1e-3);
}

}  // namespace
}  // namespace grappe::test
