// Tests that each family, and routing at its worst, train on any layout as they do on one worker.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "models/family.h"
#include "support/draws.h"
#include "support/training.h"

namespace grappe::test {
namespace {

void expect_one_workers_results(const DrawnRun& run, int steps) {
  SCOPED_TRACE(run.work.model.family + ": " + run.layout.describe());
  const auto backend = make_cpu_backend(1);
  expect_alike(
      train_steps(run.work, run.layout, *backend, steps),
      train_steps(run.work, {.micro_batch = static_cast<int>(run.work.batch)}, *backend, steps));
  Layout exact = run.layout;
  exact.exact = true;
  exact.type = run.is_bf16 ? DType::bf16 : DType::f32;
  expect_exact(run.work, exact, 2);
}

class EachFamily : public testing::TestWithParam<size_t> {};

TEST_P(EachFamily, MatchesOneWorkerUnderTensorContextAndExpertParallelism) {
  const Family family = all_families().at(GetParam());
  const DrawnRun run = draw_run_where(0, [&](const DrawnRun& each) {
    const Mesh& mesh = each.layout.mesh;
    return each.work.model.family == family.model_type && mesh.tensor > 1 &&
           (mesh.context > 1 || each.work.model.linear_attention() != nullptr) &&
           (mesh.expert > 1 || family.expert_count_key.empty());
  });
  expect_one_workers_results(run, 3);
}

TEST_P(EachFamily, KeepsItsBitsInExactModeWithAnAdapter) {
  const Family family = all_families().at(GetParam());
  DrawnRun run = draw_run_where(0, [&](const DrawnRun& each) {
    return each.work.model.family == family.model_type && each.layout.exact &&
           each.layout.mesh.pipeline > 1 && each.layout.data() > 1;
  });
  run.work.lora = LoraSpec{.rank = 2, .alpha = 3, .targets = linear_modules(run.work.model)};
  expect_exact(run.work, run.layout, 2);
}

INSTANTIATE_TEST_SUITE_P(Families, EachFamily, testing::Range<size_t>(0, all_families().size()));

TEST(SparseLayouts, AllSixKindsAtOnceMatchOneWorker) {
  DrawnRun run = draw_run_where(0, [](const DrawnRun& each) {
    const Mesh& mesh = each.layout.mesh;
    return each.work.model.family == "deepseek_v3" && mesh.tensor == 2 && mesh.pipeline == 2 &&
           mesh.expert == 2 && each.work.batch > 4;
  });
  run.layout.mesh = {.tensor = 2, .dp_shard = 4, .pipeline = 2, .context = 2, .expert = 2};
  run.layout.shard = Shard::all;
  expect_one_workers_results(run, 2);
}

// Adds a ramp to each router's logits, so that all tokens choose the last experts.
ModelConfig with_collapsed_routers(ModelConfig model) {
  model.forward = [forward = model.forward](Builder& builder, const ModelConfig& config) {
    const ModelOutput output = forward(builder, config);
    Graph& graph = builder.graph();
    for (Node& node : std::exchange(graph.nodes, {})) {
      if (node.op.is<ops::Route>()) {
        const int64_t experts = node.op.as<ops::Route>().router.experts;
        const ValueId ramp = builder.constant({experts, 1}, [experts] {
          std::vector<float> values(experts);
          for (int64_t i = 0; i < experts; ++i) values[i] = static_cast<float>(5 * i);
          return values;
        });
        node.inputs[0] =
            graph.append(ops::AddBias{}, {node.inputs[0], ramp}, node.block).outputs[0];
      }
      graph.nodes.push_back(std::move(node));
    }
    return output;
  };
  return model;
}

class CollapsedRouting : public testing::TestWithParam<int> {};

// One rank gets all rows, which fills its buffers, and the others get none.
TEST_P(CollapsedRouting, MatchesOneWorker) {
  const int choices = 1 + GetParam() % 2;
  DrawnRun run = draw_run_where(uint64_t{300} * GetParam(), [&](const DrawnRun& each) {
    const ExpertsSpec* experts = each.work.model.experts();
    return each.layout.mesh.expert > 1 && experts->router.choices == choices &&
           !experts->router.has_bias && each.work.balance_weight > 0;
  });
  run.work.model = with_collapsed_routers(run.work.model);
  run.is_bf16 = false;
  expect_one_workers_results(run, 2);
  const double all_tokens = 1.0 * run.work.model.experts()->router.experts / choices;
  EXPECT_THAT(train_steps(run.work, run.layout, *make_cpu_backend(1), 2).max_loads,
              testing::Each(testing::DoubleEq(all_tokens)));
}

INSTANTIATE_TEST_SUITE_P(Seeds, CollapsedRouting, testing::Range(0, 6));

TEST(ContextParallelism, TakesMoreRanksThanThereAreHeads) {
  for (const int degree : {3, 8}) {
    const Json model = {{"model_type", "gpt_oss"},  {"num_attention_heads", 2},
                        {"num_key_value_heads", 1}, {"num_local_experts", 4},
                        {"num_experts_per_tok", 2}, {"sliding_window", 70}};
    expect_one_workers_results(
        {.work = {.model = tiny_model(model),
                  .seq_len = 301,
                  .batch = 3,
                  .optimizer = adamw(),
                  .masks_documents = degree == 3},
         .layout = {.mesh = {.dp_shard = degree, .context = degree}, .micro_batch = 2}},
        1);
  }
}

TEST(ContextParallelism, RanksThatShareHeadsGetEqualWorkUnderTheCausalMask) {
  for (const int32_t window : {0, 1000}) {
    ops::Attention attention{.seq_len = 8192, .window = window, .query_parts = 5};
    std::vector<int64_t> keys;
    for (int64_t next = 0; attention.query_part < 5; ++attention.query_part) {
      ASSERT_EQ(attention.queries().begin, next);
      int64_t& count = keys.emplace_back();
      for (; next < attention.queries().end; ++next)
        count += window > 0 ? std::min<int64_t>(next + 1, window) : next + 1;
    }
    EXPECT_LT(std::ranges::max(keys), std::ranges::min(keys) * 101 / 100);
  }
}

}  // namespace
}  // namespace grappe::test
