// Tests each form of attention that some GPU uses against the fp64 reference.

#include "backend/attention_plan.h"
#include "backend/ops/op_test.h"
#include "cuda/emulated/emulated_gpu.h"

namespace grappe::test {
namespace {

class AttentionOnEachGpu : public OpTest {
 protected:
  void TearDown() override { runtime() = {}; }

  void expect_right(Heads heads, int32_t length, const std::vector<int>& documents,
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
    const Matrices out =
        expect_reference(attention, with_positions({qkv}), {unwritten(dy), stats}, 2);
    for (const bool deterministic : {false, true}) {
      const int64_t before = runtime().fused_attentions;
      expect_reference(ops::AttentionBackward{.forward = attention, .deterministic = deterministic},
                       with_positions({dy, qkv, out[0], out[1]}), {unwritten(qkv)}, 10);
      EXPECT_GT(runtime().fused_attentions, before);
    }
  }
};

// Three sequences, with padding and with document lengths on each side of the bucket bounds.
TEST_P(AttentionOnEachGpu, PackedRecords) {
  expect_right({4, 2, 16}, 141, {1, 31, 32, 35, 36, 2, 1, 1, 1, 1, 141, 33, 32, 32, 32, 12}, true);
}

TEST_P(AttentionOnEachGpu, AnOddLength) { expect_right({4, 2, 8}, 141, {141, 141, 141}, false); }

// The table of documents is filled in rounds of 256.
using AttentionOnOneGpu = AttentionOnEachGpu;
TEST_P(AttentionOnOneGpu, ManyDocuments) {
  std::vector<int> documents;
  for (int sequence = 0; sequence < 135; ++sequence) {
    const int first = 32 + sequence % 3;
    documents.insert(documents.end(), {first, 66 - first});
  }
  expect_right({1, 1, 16}, 66, documents, true);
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
  for (const int sm_version : {80, 90, 100, 120}) {
    for (const int64_t bytes : {int64_t{1} << 36, int64_t{1} << 23})
      targets.push_back(gpu_target(sm_version, bytes));
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Emulated, AttentionOnEachGpu,
                         testing::Combine(testing::ValuesIn(gpu_targets()),
                                          testing::Values(DType::bf16)),
                         [](const auto& info) { return std::get<0>(info.param).name; });

INSTANTIATE_TEST_SUITE_P(Emulated, AttentionOnOneGpu,
                         testing::Values(std::tuple(gpu_target(100, int64_t{1} << 36),
                                                    DType::bf16)));

TEST(AttentionForms, TheSmallGpusOfThoseTestsCutBySequencesAndHeads) {
  const AttentionPlan plan = plan_attention({.heads = {4, 2, 16},
                                             .sequences = 3,
                                             .length = 141,
                                             .is_backward = true,
                                             .masks_documents = true},
                                            {.sm_version = 80, .memory_bytes = 1 << 23});
  EXPECT_EQ(plan.sequences, 1);
  EXPECT_EQ(plan.key_heads, 1);
}

}  // namespace
}  // namespace grappe::test
