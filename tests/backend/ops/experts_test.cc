// Tests the router and the experts' kernels against the fp64 reference, beyond their examples.
#include <gmock/gmock.h>

#include "backend/ops/op_test.h"
#include "backend/reference/tools.h"

namespace grappe::test {
namespace {

using reference::integers;
using Scores = ops::Router::Scores;

Matrices routing_outputs(int64_t tokens, int32_t choices) {
  return {filled(tokens, choices, DType::f32, NAN),
          integers(std::vector<int32_t>(tokens * choices), choices)};
}

TEST_P(OpTest, EachKindOfRouter) {
  constexpr int64_t kTokens = 9;
  for (const ops::Router& router :
       {ops::Router{.experts = 1, .choices = 1}, ops::Router{.experts = 70, .choices = 5},
        ops::Router{.experts = 7, .choices = 2, .normalizes = false},
        ops::Router{.experts = 8,
        .choices = 2,
        .groups = 4,
        .scale = 2,
        .scores = Scores::sigmoid,
        .normalizes = false,
        .has_bias = true}}) {
    const Matrix logits = random(kTokens, router.experts);
    Matrices inputs = {logits};
    if (router.has_bias) inputs.push_back(random(router.experts, 1, DType::f32, 0.3));
    const Matrices out =
        expect_reference(ops::Route{router}, inputs, routing_outputs(kTokens, router.choices));
    expect_reference(ops::RouteBackward{{router}},
                     {random(kTokens, router.choices, DType::f32), logits, out[1]},
                     {unwritten(logits)}, 2);
  }
}

// The buffers of expert parallelism rely on it.
TEST_P(OpTest, ATokensExpertsDifferWhateverItsLogitsAre) {
  const ops::Router router{
      .experts = 8, .choices = 4, .groups = 2, .scores = Scores::sigmoid, .has_bias = true};
  for (const double logit : {0.0, double{NAN}, double{INFINITY}, -double{INFINITY}}) {
    const Matrix logits = filled(1, 8, type(), logit);
    for (const Matrices& out :
         {run(ops::Route{router}, {logits, filled(8, 1, DType::f32, 0)}, routing_outputs(1, 4)),
          run(ops::Route{{.experts = 8, .choices = 4}}, {logits}, routing_outputs(1, 4))})
      EXPECT_THAT(out[1].as<int32_t>(), testing::ElementsAre(0, 1, 2, 3)) << logit;
  }
}

TEST_P(OpTest, GarbageFromAnAbortedTransferGivesOffsetsWithinTheBuffer) {
  const Matrices out = run(ops::ExpertOffsets{.rank = 0, .rows = 20},
                           {integers<int32_t>({9, -7, INT32_MAX, 4, 10, 0, 3, INT32_MIN, 8, 9}, 5)},
                           {integers(std::vector<int32_t>(5), 5)});
  EXPECT_THAT(out[0].as<int32_t>(), testing::ElementsAre(0, 0, 3, 20, 20));
}

// From 2,048 tokens on, a GPU gives each item of these ops a whole block.
TEST_P(OpTest, SortsAndSumsOverThousandsOfTokens) {
  constexpr int32_t kTokens = 2100;
  std::vector<int32_t> choices(size_t{2} * kTokens);
  for (int32_t i = 0; i < 2 * kTokens; ++i)
    choices[i] = i / 2 % 31 == 0 ? ops::kUnrouted : i * i % 7 % 2 + 2 * (i % 2);
  const Matrix experts = integers(choices, 2);
  expect_reference(ops::SortByExpert{.experts = 4}, {experts},
                   {experts, integers(std::vector<int32_t>(5, -1), 5)});

  const Matrix x = random(kTokens, 4);
  const Matrix sums = random(2, 1, DType::f32);
  expect_reference(ops::DeltaGatesBackward{},
                   {x, random(2, 1), random(2, 1), random(kTokens, 4, DType::f32)},
                   {unwritten(x), sums, sums}, 3);
  constexpr Heads kHeads{2, 1, 2};
  expect_reference(ops::SinkGradient{{.heads = kHeads, .seq_len = kTokens, .softmax_scale = 1}},
                   {x, random(kTokens, 4), random(2, kTokens, DType::f32), random(2, 1)}, {sums},
                   3);
  expect_reference(ops::ScaleQkWeightGradient{{.heads = kHeads, .all_heads = kHeads, .eps = 0.1F}},
                   {random(kTokens, 8), filled(kTokens, 2, DType::f32, 3), random(kTokens, 8)},
                   {random(6, 1, DType::f32)}, 3);
}

TEST_P(OpTest, GroupedMatmulsLeaveTheRowsThatAreNotInUse) {
  // Experts with no row, one row, and so many that all threads take part.
  const Matrix offsets = integers<int32_t>({0, 0, 1, 8, 8, 150, 153}, 7);
  const ops::ExpertGroups groups{.experts = 6, .even_rows = 153};
  for (const auto& [inputs, outputs] : {std::pair(13, 67), std::pair(72, 8)}) {
    const Matrix x = random(160, inputs);
    const Matrix dy = random(160, outputs);
    const Matrix weight = random(int64_t{6} * outputs, inputs);
    for (const bool accumulate : {false, true}) {
      expect_reference(ops::GroupedLinear{.groups = groups, .accumulate = accumulate},
                       {x, weight, offsets}, {dy});
      expect_reference(ops::GroupedInputGradient{.groups = groups, .accumulate = accumulate},
                       {dy, weight, offsets}, {x});
      expect_reference(ops::GroupedWeightGradient{.groups = groups, .accumulate = accumulate},
                       {dy, x, offsets}, {random(weight.rows, inputs, DType::f32)});
    }
    expect_reference(ops::GroupedLinear{.groups = groups, .is_decoding = true},
                     {x, weight, offsets}, {dy});
  }
}

// These need the most workspace: sums of several rounds, in the widest and tallest tiles.
TEST_P(OpTest, ALargeGroupedMatmulStaysWithinItsWorkspace) {
  if (!std::get<0>(GetParam()).is_host_memory) GTEST_SKIP() << "only the CPU packs operands";
  const Matrix x = random(70, 1600);
  expect_reference(ops::GroupedLinear{{.experts = 1, .even_rows = 70}},
                   {x, random(65, 1600), integers<int32_t>({0, 70}, 2)},
                   {filled(70, 65, type(), NAN)});
}

TEST_P(OpTest, RoutingWeightsGoToTheirRowsAndBack) {
  const Matrix rows = integers<int32_t>({2, 0, ops::kUnrouted, ops::kUnrouted, 1, 3}, 2);
  const Matrix sorted =
      expect_reference(ops::Permute{.rows = 6, .by_choice = true}, {random(3, 2, DType::f32), rows},
                       {random(6, 1, DType::f32)})[0];
  expect_reference(ops::Unpermute{.rows = 6, .by_choice = true}, {sorted, rows},
                   {filled(3, 2, DType::f32, NAN)});
}

}  // namespace
}  // namespace grappe::test
