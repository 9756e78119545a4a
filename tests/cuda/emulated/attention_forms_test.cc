// Tests each form of attention that some GPU uses against the fp64 reference.

#include "backend/attention_plan.h"
#include "backend/ops/op_test.h"
#include "cuda/emulated/emulated_gpu.h"

namespace grappe::test {
namespace {

class AttentionOnEachGpu : public OpTest {
 protected:
  void TearDown() override { runtime() = {}; }

  // Returns how many of the three passes cuDNN took part in.
  int expect_right(Heads heads, int32_t length, const std::vector<int>& documents,
                   bool masks_documents) {
    std::vector<int32_t> counts;
    for (const int size : documents) {
      for (int i = 0; i < size; ++i) counts.push_back(i);
    }
    const Matrix qkv = random(std::ssize(counts), heads.qkv_columns());
    const Matrix dy = random(qkv.rows, heads.query_columns());
    const Matrix stats = filled(qkv.rows / length * heads.query, length, DType::f32, NAN);
    const auto with_positions = [&](Matrices inputs) {
      if (masks_documents) inputs.push_back(Matrix::of(counts, DType::i32));
      return inputs;
    };
    const ops::Attention attention{.heads = heads,
                                   .seq_len = length,
                                   .softmax_scale = 0.75F * heads.usual_softmax_scale(),
                                   .masks_documents = masks_documents};
    int by_cudnn = 0;
    const auto check = [&](const Op& op, const Matrices& in, const Matrices& out, double slack) {
      const int64_t before = runtime().fused_attentions;
      Matrices results = expect_reference(op, with_positions(in), out, slack);
      by_cudnn += runtime().fused_attentions > before ? 1 : 0;
      return results;
    };
    const Matrices out = check(attention, {qkv}, {unwritten(dy), stats}, 2);
    for (const bool deterministic : {false, true}) {
      check(ops::AttentionBackward{.forward = attention, .deterministic = deterministic},
            {dy, qkv, out[0], out[1]}, {unwritten(qkv)}, 10);
    }
    return by_cudnn;
  }
};

TEST_P(AttentionOnEachGpu, AnOddLength) {
  EXPECT_GE(expect_right({4, 2, 8}, 141, {141, 141, 141}, false), 2);
}

// The shared memory of sm_120 is the smallest.
using AttentionOnTheSmallestGpu = AttentionOnEachGpu;
TEST_P(AttentionOnTheSmallestGpu, PackedRecordsNeedNoCudnn) {
  for (const int32_t size : {16, 128, 256})
    EXPECT_EQ(expect_right({2, 1, size}, 45, {1, 31, 13, 45}, true), 0);
}

// Only the deterministic backward pass has no ragged kernel there.
using AttentionOnHopper = AttentionOnEachGpu;
TEST_P(AttentionOnHopper, CudnnTakesTheLongDocuments) {
  constexpr int kLong = kShortestRagged;
  std::vector<int> documents = {1, 70, kLong};
  documents.insert(documents.end(), 61, 33);
  EXPECT_EQ(expect_right({1, 1, 16}, 2 * kLong + 36, documents, true), 2);
}

OpTarget gpu_target(int sm_version, int64_t memory_bytes) {
  const auto make = [=] {
    runtime().settings = {.sm_version = sm_version, .memory_bytes = memory_bytes};
    std::vector<std::unique_ptr<Backend>> variants;
    variants.push_back(emulated_backend());
    return variants;
  };
  return {fmt::format("sm{}{}", sm_version, memory_bytes < 1 << 30 ? "InParts" : ""), make};
}

std::vector<OpTarget> gpu_targets() {
  std::vector<OpTarget> targets;
  for (const int sm_version : {80, 90}) {
    for (const int64_t bytes : {int64_t{1} << 36, int64_t{1} << 23})
      targets.push_back(gpu_target(sm_version, bytes));
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Emulated, AttentionOnEachGpu,
                         testing::Combine(testing::ValuesIn(gpu_targets()),
                                          testing::Values(DType::bf16)),
                         [](const auto& info) { return std::get<0>(info.param).name; });

INSTANTIATE_TEST_SUITE_P(Emulated, AttentionOnTheSmallestGpu,
                         testing::Values(std::tuple(gpu_target(120, int64_t{1} << 36),
                                                    DType::bf16)));

INSTANTIATE_TEST_SUITE_P(Emulated, AttentionOnHopper,
                         testing::Values(std::tuple(gpu_target(90, int64_t{1} << 36),
                                                    DType::bf16)));

TEST(AttentionForms, TheSmallGpusOfThoseTestsCutBySequencesAndHeads) {
  const AttentionPlan plan =
      plan_attention({.heads = {4, 2, 16}, .sequences = 3, .length = 141, .is_backward = true},
                     {.sm_version = 80, .memory_bytes = 1 << 23});
  EXPECT_EQ(plan.form, AttentionForm::causal);
  EXPECT_EQ(plan.sequences, 1);
  EXPECT_EQ(plan.key_heads, 1);
}

}  // namespace
}  // namespace grappe::test
