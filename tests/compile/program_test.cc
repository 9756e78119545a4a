// Tests compiled programs: communication overlap, memory plans, state layout, pipeline stages and
// schedules, and the deadlock check.
#include <algorithm>
#include <set>

#include "compile/deadlock_check.h"
#include "compile/passes/graph_passes.h"
#include "compile/schedule.h"
#include "plan/rank_plan.h"
#include "support/expect.h"
#include "support/samples.h"

namespace grappe::test {
namespace {

Workload workload(int layers, int64_t batch) {
  return {.model = tiny_model({{"num_hidden_layers", layers}, {"tie_word_embeddings", true}}),
          .seq_len = 16,
          .batch = batch,
          .optimizer = adamw(),
          .evaluates = true};
}

Program training(const Workload& work, const Layout& layout, int rank = 0) {
  return plan_rank(work, layout, rank).programs.at(ProgramKind::train);
}

template <class Definition>
bool is(const Instruction& instruction) {
  return instruction.op.is<Definition>();
}

int64_t arena_bytes(const Program& program) { return program.region_sizes()[kArena]; }

TEST(Program, EachOptionChangesIt) {
  const Workload work = workload(4, 16);
  const std::vector<Layout> layouts = {
      {},
      {.micro_batch = 2},
      {.recompute = Recompute::block},
      {.exact = true},
      {.type = DType::bf16},
      {.mesh = {.tensor = 2}},
      {.mesh = {.dp_replicate = 4}},
      {.mesh = {.diloco = 4}},
      {.mesh = {.dp_shard = 4}, .shard = Shard::optimizer},
      {.mesh = {.dp_shard = 4}, .shard = Shard::all},
      {.mesh = {.dp_shard = 2, .dp_replicate = 2}, .shard = Shard::all},
      {.mesh = {.pipeline = 2}},
      {.mesh = {.pipeline = 2}, .schedule = PipelineSchedule::interleaved},
      {.mesh = {.pipeline = 2}, .schedule = PipelineSchedule::zero_bubble}};
  std::set<std::string> texts;
  for (const Layout& layout : layouts) {
    EXPECT_TRUE(texts.insert(to_text(training(work, layout, layout.workers() - 1))).second)
        << layout.describe();
  }
  EXPECT_EQ(std::ranges::count_if(training(work, {.recompute = Recompute::block}).instructions,
                                  is<ops::Attention>),
            2 * std::ranges::count_if(training(work, {}).instructions, is<ops::Attention>));
}

TEST(Program, ReductionsStartWhileTheBackwardPassGoesOn) {
  const std::vector<Instruction> all =
      training(workload(4, 4), {.mesh = {.dp_replicate = 2}}).instructions;
  const auto first_reduction = std::ranges::find_if(all, is<ops::AllReduce>);
  const auto first_wait = std::ranges::find_if(all, is<ops::Wait>);
  EXPECT_EQ(first_reduction->stream(), StreamId::data);
  EXPECT_EQ(std::ranges::count_if(first_reduction, first_wait, is<ops::AttentionBackward>), 3);
}

TEST(Program, ShardedWeightsAreGatheredABlockAhead) {
  const Program program = training(workload(4, 2), {.mesh = {.dp_shard = 2}, .shard = Shard::all});
  int overlapped = 0;
  for (auto at = program.instructions.begin(); at != program.instructions.end(); ++at) {
    if (!is<ops::Wait>(*at)) continue;
    const auto awaited = program.instructions.begin() + at->op.as<ops::Wait>().instruction;
    if (is<ops::AllGather>(*awaited) && std::ranges::count_if(awaited, at, is<ops::Attention>) == 1)
      ++overlapped;
  }
  EXPECT_GE(overlapped, 3);
}

TEST(Program, UpdatedWeightsAreGatheredDuringTheOptimizerAndTheNextForwardPass) {
  const std::vector<Instruction> all =
      training(workload(4, 2), {.mesh = {.dp_shard = 2}, .shard = Shard::optimizer}).instructions;
  const auto commit = std::ranges::find_if(all, is<ops::Commit>);
  const auto first_attention = std::ranges::find_if(all, is<ops::Attention>);
  EXPECT_EQ(std::count_if(all.begin(), first_attention, is<ops::AllGather>), 5);  // 4 layers, norms
  EXPECT_EQ(std::count_if(all.begin(), first_attention, is<ops::Wait>), 2);
  ASSERT_EQ(std::count_if(commit, all.end(), is<ops::AllGather>), 1);  // the embedding
  EXPECT_GT(
      std::count_if(std::find_if(commit, all.end(), is<ops::AllGather>), all.end(), is<ops::AdamW>),
      4);
}

TEST(Program, NeverHoldsAllLogits) {
  Workload work = workload(1, 1);
  work.model.vocabulary = 50'000;
  work.seq_len = 4096;
  EXPECT_LT(arena_bytes(training(work, {})), work.model.vocabulary * work.seq_len * 4 / 6);
}

TEST(MemoryPlan, DoesNotGrowWithMicroBatchesAndShrinksWithRecomputation) {
  for (const Layout& layout : {Layout{}, Layout{.mesh = {.dp_shard = 2}, .shard = Shard::all},
                               Layout{.mesh = {.pipeline = 2}}}) {
    for (int rank = 0; rank < layout.workers(); ++rank) {
      EXPECT_LT(arena_bytes(training(workload(8, 96), layout, rank)),
                arena_bytes(training(workload(8, 16), layout, rank)) * 11 / 10)
          << layout.describe();
    }
  }
  Workload work = workload(8, 1);
  work.seq_len = 512;
  EXPECT_LT(arena_bytes(training(work, {.recompute = Recompute::block})),
            arena_bytes(training(work, {})) * 2 / 5);
}

TEST(StateLayout, SavedPiecesCoverEachElementOnce) {
  const Workload work = workload(4, 8);
  const Layout layout{.mesh = {.tensor = 2, .dp_shard = 3, .pipeline = 2, .dp_replicate = 2},
                      .shard = Shard::all};
  std::map<std::string, std::multiset<std::pair<int64_t, int64_t>>> seen;
  for (int rank = 0; rank < layout.workers(); ++rank) {
    const StateLayout state = plan_rank(work, layout, rank).state;
    for (const auto& [name, box, offset] : state.saved_slices(state.regions().front(), false)) {
      for (int64_t i = 0; i < box.size(); ++i) {
        seen[name].emplace(box.rows.begin + i / box.columns.size(),
                           box.columns.begin + i % box.columns.size());
      }
    }
  }
  for (const NamedTensor& tensor : work.model.tensors()) {
    const auto& places = seen[tensor.name];
    EXPECT_EQ(places.size(), tensor.shape.size()) << tensor.name;
    EXPECT_EQ(std::ranges::adjacent_find(places), places.end()) << tensor.name;
  }
}

TEST(StateLayout, OffsetsHoldPastTwoToThe31) {
  Workload work = workload(1, 1);
  work.model.hidden = 16384;
  work.model.vocabulary = 200'000;
  const std::vector<TensorSlice> pieces =
      plan_rank(work, {}, 0).state.held_slices({.kind = Region::Kind::weights});
  EXPECT_EQ(pieces[0].box.size(), int64_t{16384} * 200'000);
  EXPECT_EQ(pieces[1].offset, pieces[0].box.size());
}

TEST(Stages, AHeavyHeadGetsFewerLayers) {
  EXPECT_THAT(
      balance_stages(loss_graph({tiny_model({{"num_hidden_layers", 6}, {"vocab_size", 2}})}), 2),
      testing::ElementsAre(0, 0, 0, 0, 1, 1, 1, 1));
  // This head costs about two layers.
  EXPECT_THAT(
      balance_stages(loss_graph({tiny_model({{"num_hidden_layers", 6}, {"vocab_size", 370}})}), 2),
      testing::ElementsAre(0, 0, 0, 0, 0, 1, 1, 1));
}

// Returns the step time if each task takes 1 unit, and a backward task that includes its weight
// gradients takes 2.
int makespan(const Layout& layout, int micro_batches) {
  std::vector<TaskOrder> orders;
  orders.reserve(layout.mesh.pipeline);
  for (int rank = 0; rank < layout.mesh.pipeline; ++rank)
    orders.push_back(training_order(layout, rank, micro_batches));
  const int unit = layout.schedule == PipelineSchedule::interleaved ? 1 : 2;
  std::map<std::tuple<Phase, int, int>, int> ends;
  std::vector<int> clocks(layout.mesh.pipeline);
  for (int round = 0; round < 1000; ++round) {
    TaskOrder& order = orders[round % layout.mesh.pipeline];
    for (; !order.empty(); order.erase(order.begin())) {
      const auto [phase, stage, micro_batch] = order.front();
      const int source = stage + (phase == Phase::forward ? -1 : 1);
      const bool needs_input = phase != Phase::weight && source >= 0 && source < layout.stages();
      if (needs_input && !ends.contains({phase, source, micro_batch})) break;
      int& clock = clocks[round % layout.mesh.pipeline];
      const int cost =
          phase == Phase::backward && layout.schedule != PipelineSchedule::zero_bubble ? 2 : 1;
      clock = std::max(clock, needs_input ? ends[{phase, source, micro_batch}] : 0) + cost * unit;
      ends[{phase, stage, micro_batch}] = clock;
    }
  }
  return std::ranges::max(clocks) / 2;
}

TEST(Schedule, BubblesAreAsPublished) {
  constexpr int kWork = 3 * 12;
  EXPECT_EQ(makespan({.mesh = {.pipeline = 3}}, 12), kWork + 2 * 3);
  EXPECT_EQ(makespan({.mesh = {.pipeline = 3}, .schedule = PipelineSchedule::interleaved}, 12),
            kWork + 2 * 3 / 2);
  EXPECT_EQ(makespan({.mesh = {.pipeline = 3}, .schedule = PipelineSchedule::zero_bubble}, 12),
            kWork + 2);
}

TEST(DeadlockCheck, PassesEveryScheduleAtEveryCount) {
  for (const auto schedule : {PipelineSchedule::one_f_one_b, PipelineSchedule::interleaved,
                              PipelineSchedule::zero_bubble}) {
    for (const int depth : {2, 3, 5}) {
      for (const int batch : {1, 2, 4, 7, 23}) {
        EXPECT_NO_THROW(check_for_deadlock(workload(2 * depth, batch),
                                           {.mesh = {.pipeline = depth}, .schedule = schedule}));
      }
    }
  }
}

TEST(DeadlockCheck, FindsACycleAndAMismatch) {
  const auto error_of = [](const Layout& layout, const std::vector<Program>& programs) {
    DeadlockCheck check(layout);
    for (const Program& program : programs) check.add(program);
    try {
      check.run();
    } catch (const std::runtime_error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  // Rank 1 waits for a second micro-batch that rank 0 sends only after the first one's gradient.
  const Layout pipeline{.mesh = {.pipeline = 2}};
  Program eager = training(workload(2, 4), pipeline, 0);
  Program patient = training(workload(2, 4), pipeline, 1);
  EXPECT_EQ(error_of(pipeline, {eager, patient}), "");
  EXPECT_THAT(error_of(pipeline, {training(workload(2, 1), pipeline, 0), patient}),
              testing::HasSubstr("would deadlock:\n  rank 0 at instruction"));
  EXPECT_THAT(error_of({.mesh = {.dp_replicate = 2}},
                       {training(workload(2, 2), {.mesh = {.dp_replicate = 2}}),
                        training(workload(3, 2), {.mesh = {.dp_replicate = 2}})}),
              testing::HasSubstr("meets rank"));
}

}  // namespace
}  // namespace grappe::test
