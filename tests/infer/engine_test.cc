// Tests that continuous batching, paging and preemption change no bit of any answer.
#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "models/family.h"
#include "support/decoding.h"
#include "support/draws.h"

namespace grappe::test {
namespace {

class DecodedFamily : public testing::TestWithParam<size_t> {};

// With 6 pages, five sequences of up to 4 pages keep displacing each other.
TEST_P(DecodedFamily, GivesTheSameBitsAloneAndInACrowdedCache) {
  const Family family = all_families().at(GetParam());
  const bool is_sparse = !family.expert_count_key.empty();
  const DrawnRun run = draw_run_where(0, [&](const DrawnRun& each) {
    const Mesh& mesh = each.layout.mesh;
    return each.work.model.family == family.model_type && mesh.tensor == 2 &&
           (mesh.expert == 2 || !is_sparse);
  });
  const ModelConfig& model = run.work.model;
  const std::vector<GenerateRequest> requests = mixed_requests(model, 7);
  const Decoding alone = decoding_for(1, 64, 64);
  const Decoding crowded{.cache = {.slots = 5, .context = 64, .pages = 6}, .max_rows = 11};
  const auto backend = make_cpu_backend(1);
  const Layout one{.type = GetParam() % 2 == 0 ? DType::f32 : DType::bf16};
  EXPECT_EQ(generate_together(model, crowded, one, *make_cpu_backend(2), requests),
            generate_together(model, alone, one, *backend, requests));

  const int experts = is_sparse ? 2 : 1;
  const Layout split{.mesh = {.tensor = 2,
                              .dp_shard = experts,
                              .pipeline = std::min(2, run.layout.mesh.pipeline),
                              .expert = experts}};
  const auto actual = generate_together(model, crowded, split, *backend, requests);
  const auto expected = generate_together(model, alone, {}, *backend, requests);
  for (size_t i = 0; i < requests.size(); ++i)
    EXPECT_THAT(actual[i], testing::Pointwise(testing::DoubleNear(1e-3), expected[i])) << i;
  EXPECT_EQ(actual, generate_together(model, alone, split, *backend, requests));
}

INSTANTIATE_TEST_SUITE_P(Families, DecodedFamily, testing::Range<size_t>(0, all_families().size()));

std::vector<int32_t> slots_after_a_step(BatchScheduler& scheduler) {
  const DecodeBatch batch = scheduler.next_batch();
  std::vector logits = {0.0F, 1.0F};
  for (DecodedSequence* reader : batch.readers) reader->take_logits(logits);
  return batch.rows.slots;
}

TEST(BatchScheduler, APromptTakesTheRowsThatAreLeftAndACancelledSequenceFreesItsSlot) {
  BatchScheduler scheduler({.cache = {.slots = 2, .context = 64, .pages = 8}, .max_rows = 4});
  std::optional<Answers> leaving(std::in_place, nullptr, std::vector<std::string>(), false);
  Answers staying(nullptr, {}, false);
  scheduler.add(leaving->add({.prompt = {1}, .max_tokens = 50}));
  scheduler.add(staying.add({.prompt = {1, 1, 1, 1, 1}, .max_tokens = 50}));
  scheduler.add(staying.add({.prompt = {1, 1}, .max_tokens = 50}));
  EXPECT_THAT(slots_after_a_step(scheduler), testing::ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(slots_after_a_step(scheduler), testing::ElementsAre(0, 1, 1));
  EXPECT_THAT(slots_after_a_step(scheduler), testing::ElementsAre(0, 1));
  leaving.reset();
  EXPECT_THAT(slots_after_a_step(scheduler), testing::ElementsAre(1, 0, 0));
  EXPECT_EQ(scheduler.sequences(), 2);
}

TEST(Sampling, DrawsByTheProbabilitiesThatTopKAndTopPLeave) {
  const auto shares_of = [](const Sampling& sampling, const std::vector<int32_t>& generated = {}) {
    constexpr int kDraws = 4000;
    std::vector<double> shares(4);
    for (int position = 0; position < kDraws; ++position) {
      std::vector logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
      shares[sample_token(logits, sampling, generated, position)] += 1.0 / kDraws;
    }
    return shares;
  };
  const auto near = [](const std::vector<double>& shares) {
    return testing::Pointwise(testing::DoubleNear(0.025), shares);
  };
  EXPECT_THAT(shares_of({.temperature = 1}), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(shares_of({.temperature = 0.5}), near({1.0 / 30, 16.0 / 30, 4.0 / 30, 9.0 / 30}));
  EXPECT_THAT(shares_of({.temperature = 1, .top_k = 2}), near({0, 4.0 / 7, 0, 3.0 / 7}));
  EXPECT_THAT(shares_of({.temperature = 1, .top_p = 0.75}), near({0, 4.0 / 9, 2.0 / 9, 3.0 / 9}));
  EXPECT_THAT(shares_of({.temperature = 1, .top_p = 0}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares_of({.frequency_penalty = 0.2}, {1}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares_of({.frequency_penalty = 0.2}, {1, 1}), near({0, 0, 0, 1}));
  EXPECT_THAT(shares_of({.presence_penalty = 0.2}, {1, 1}), near({0, 1, 0, 0}));
  EXPECT_THAT(shares_of({.logit_bias = {{0, 2}}}), near({1, 0, 0, 0}));
}

}  // namespace
}  // namespace grappe::test
