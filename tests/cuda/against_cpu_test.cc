// Compares training and decoding on the CUDA back end with the CPU back end. op_targets() decides
// whether that is on the emulator or on a real GPU.

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/ops/op_test.h"
#include "support/decoding.h"
#include "support/draws.h"
#include "support/training.h"

namespace grappe::test {
namespace {

Workload qwen3_workload() {
  const Json model = {{"model_type", "qwen3"},
                      {"head_dim", 8},
                      {"attention_bias", true},
                      {"tie_word_embeddings", true}};
  return {.model = tiny_model(model), .seq_len = 9, .batch = 3, .optimizer = adamw()};
}

TEST_P(OpTest, ATinyModelTrainsAsOnTheCpu) {
  for (const bool exact : {false, true}) {
    const Layout layout{.exact = exact, .micro_batch = 2, .head_rows = 8, .type = type()};
    Workload work = qwen3_workload();
    work.masks_documents = exact;
    expect_alike(train_steps(work, layout, backend(), 3),
                 train_steps(work, layout, *make_cpu_backend(1), 3),
                 type() == DType::bf16 ? 1e-2 : 1e-4);
  }
}

TEST_P(OpTest, EachWayOfFineTuningTrainsAsOnTheCpu) {
  for (int method = 0; method < kFineTuningMethods; ++method) {
    SCOPED_TRACE(method);
    Workload work = draw_fine_tuning(method).work;
    if (work.model.experts() != nullptr && type() == DType::bf16) continue;  // as below
    work.batch = 2;
    work.optimizer = adamw();
    const Layout layout{.head_rows = 8, .type = type()};
    expect_alike(train_steps(work, layout, backend(), 1),
                 train_steps(work, layout, *make_cpu_backend(1), 1),
                 type() == DType::bf16 ? 2e-2 : 1e-4);
  }
}

// In fp32, because in bf16 near ties between experts may fall either way.
TEST(Cuda, SparseModelsTrainAsOnTheCpu) {
  for (const char* family : {"deepseek_v3", "gpt_oss", "olmoe", "qwen3_5_moe_text"}) {
    SCOPED_TRACE(family);
    const Workload work = draw_run_where(0, [&](const DrawnRun& run) {
                            return run.work.model.family == family &&
                                   run.work.model.layers.size() <= 2 && run.work.batch == 2 &&
                                   run.work.balance_weight > 0;
                          }).work;
    expect_alike(train_steps(work, {}, *op_targets().at(0).make_variants().at(0), 2),
                 train_steps(work, {}, *make_cpu_backend(1), 2));
  }
}

// The emulator runs a stream only as far as something waits for it, so a missing wait shows.
TEST_P(OpTest, OffloadingChangesNoBit) {
  Workload work = qwen3_workload();
  work.optimizer = make_optimizer({.lr = 3e-3, .moments = Moments::eight_bit});
  Layout layout{.micro_batch = 2, .head_rows = 8, .type = type()};
  const Trajectory expected = train_steps(work, layout, backend(), 2);
  for (const Offload offload : {Offload::optimizer, Offload::all}) {
    layout.offload = offload;
    const Trajectory actual = train_steps(work, layout, backend(), 2);
    EXPECT_EQ(actual.losses, expected.losses);
    EXPECT_TRUE(actual.weights == expected.weights);
    EXPECT_TRUE(actual.first_moment == expected.first_moment);
  }
}

// Runs in fp32 only, because in bf16 near ties may fall either way.
TEST(Cuda, ATinyModelGeneratesAsOnTheCpu) {
  const ModelConfig model = qwen3_workload().model;
  const std::vector<GenerateRequest> requests = {
      {.prompt = {3, 24, 70, 9}, .max_tokens = 6, .sampling = {.temperature = 1}},
      {.prompt = learnable_ids(15, 71), .max_tokens = 4, .top_logprobs = 0}};
  const Decoding decoding{.cache = {.slots = 2, .context = 20, .pages = 3}, .max_rows = 7};
  const auto actual =
      generate_together(model, decoding, {}, *op_targets().at(0).make_variants().at(0), requests);
  const auto expected = generate_together(model, decoding, {}, *make_cpu_backend(1), requests);
  for (size_t i = 0; i < requests.size(); ++i)
    EXPECT_THAT(actual[i], testing::Pointwise(testing::DoubleNear(1e-3), expected[i]));
}

TEST(Cuda, MuonTrainsAsOnTheCpuAlsoWhenOffloaded) {
  Workload work = qwen3_workload();
  work.matrix_optimizer = muon();
  const Layout layout{.micro_batch = 2, .offload = Offload::all};
  expect_alike(train_steps(work, layout, *op_targets().at(0).make_variants().at(0), 2),
               train_steps(work, {.micro_batch = 2}, *make_cpu_backend(1), 2));
}

}  // namespace
}  // namespace grappe::test
