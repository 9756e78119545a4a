// Tests the memory that plans for GPUs reserve: attention's workspace, NCCL's buffers, and a
// margin.

#include <gmock/gmock.h>

#include "plan/plan_samples.h"
#include "plan/slow_paths.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

// Returns two layers of Llama 3 8B.
Workload llama_8b(int64_t length) {
  return {.model = tiny_model({{"hidden_size", 4096},
                               {"intermediate_size", 14336},
                               {"num_attention_heads", 32},
                               {"num_key_value_heads", 8},
                               {"head_dim", 128}}),
          .seq_len = length,
          .batch = 2,
          .optimizer = adamw(),
          .audits = true};
}

Layout data_parallel(const Workload& work, const DescribedCluster& cluster, bool exact = false) {
  LayoutConstraints constraints{.workers = 2, .exact = exact};
  constraints.parallel.tensor = constraints.parallel.pipeline = 1;
  return choose_layout(work, constraints, cluster.target()).layout;
}

TEST(GpuPlans, DeterministicAttentionNeedsLittleMemoryAtAnyLength) {
  const DescribedCluster cluster;
  const auto workspace = [&](int64_t length, bool exact) {
    const Workload work = llama_8b(length);
    return plan_rank(work, data_parallel(work, cluster, exact), 0).workspace_bytes(cluster.gpu);
  };
  for (const int64_t length : {8192, 32768, 65536}) {
    EXPECT_TRUE(data_parallel(llama_8b(length), cluster).gradients_agree_bitwise());
    for (const bool exact : {false, true}) EXPECT_LT(workspace(length, exact), 2'200'000'000);
  }
}

TEST(GpuPlans, EachCommunicatorCountsAndAMarginStaysFree) {
  const DescribedCluster cluster;
  const Workload work = llama_8b(128);
  const auto other_bytes = [&](const Layout& layout) {
    const MemoryNeed need = layout_cost(work, layout, cluster.gpu, cluster.target().costs).memory;
    return static_cast<double>(need.kinds.other);
  };
  // The shard, replica and step groups.
  EXPECT_NEAR(other_bytes({.mesh = {.dp_shard = 2, .dp_replicate = 2}, .shard = Shard::optimizer}),
              other_bytes({}) + 3 * 0.85e9, 0.05e9);
  const MemoryLimits host{kPlenty, kPlenty};
  EXPECT_FALSE(MemoryNeed{.peak_bytes = 82'000'000'000}.fits(host, cluster.gpu.traits()));
  EXPECT_TRUE(MemoryNeed{.peak_bytes = 81'000'000'000}.fits(host, cluster.gpu.traits()));
}

// As on 56 GPUs, after one of eight machines is lost.
TEST(GpuPlans, AnyShardGroupDividesEachBucket) {
  for (const Shard shard : {Shard::optimizer, Shard::all}) {
    const RankPlan plan = plan_rank(llama_8b(128), {.mesh = {.dp_shard = 56}, .shard = shard}, 55);
    int collectives = 0;
    for (const Instruction& each : plan.programs.at(ProgramKind::train).instructions) {
      if (!each.op.is<ops::AllGather>() && !each.op.is<ops::ReduceScatter>()) continue;
      const auto [part, whole] =
          std::minmax({each.inputs[0].shape.size(), each.outputs[0].shape.size()});
      EXPECT_EQ(56 * part, whole);
      ++collectives;
    }
    EXPECT_GT(collectives, 0);
  }
}

TEST(GpuPlans, SlowPathsHaveTheirCauses) {
  const DeviceTraits a100 = DescribedCluster().gpu.traits();
  const auto causes = [&](int64_t length, bool masks_documents, const Layout& layout) {
    Workload work = llama_8b(length);
    work.masks_documents = masks_documents;
    std::string text;
    for (const auto& [op, cause] : slow_paths(work, layout, a100))
      text += fmt::format("{}: {}\n", op, cause);
    return text;
  };
  constexpr DType kBf16 = DType::bf16;
  EXPECT_EQ(causes(1001, true, {.type = kBf16}), "");
  EXPECT_THAT(causes(1024, false, {}),
              HasSubstr("attention: unfused matmuls, since fused attention needs bf16"));
  EXPECT_EQ(causes(1024, true, {.exact = true, .type = kBf16}), "");
  EXPECT_EQ(causes(65536, false, {.exact = true, .type = kBf16}), "");
  EXPECT_THAT(causes(1001, false, {.mesh = {.tensor = 2}, .type = kBf16}),
              HasSubstr("all_gather: one"));
}

}  // namespace
}  // namespace grappe::test
