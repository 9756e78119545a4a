// Tests LoRA, DPO, distillation, narrow moments and offloading on random parallel layouts.
#include <gtest/gtest.h>

#include "backend/cpu/cpu_backend.h"
#include "base/text.h"
#include "io/system.h"
#include "support/draws.h"
#include "support/training.h"

namespace grappe::test {
namespace {

int fine_tuning_draws() {
  return static_cast<int>(
      parse_integer(environment("GRAPPE_DRAWS")).value_or(4 * kFineTuningMethods));
}

class DrawnFineTuning : public testing::TestWithParam<int> {};

TEST_P(DrawnFineTuning, MatchesOneWorker) {
  DrawnRun run = draw_fine_tuning(GetParam());
  run.work.optimizer = adamw();  // a last bit of a gradient may flip a narrow moment's rounding
  SCOPED_TRACE(run.layout.describe());
  const auto backend = make_cpu_backend(1);
  expect_alike(
      train_steps(run.work, run.layout, *backend, 2),
      train_steps(run.work, {.micro_batch = static_cast<int>(run.work.batch)}, *backend, 2));
}

TEST_P(DrawnFineTuning, IsExactWithAnyOffload) {
  auto [work, layout, is_bf16] = draw_fine_tuning(GetParam());
  layout.exact = true;
  layout.type = is_bf16 ? DType::bf16 : DType::f32;
  layout.offload = Dice(GetParam() + 99).one_of({Offload::none, Offload::optimizer, Offload::all});
  expect_exact(work, layout, 3);
}

INSTANTIATE_TEST_SUITE_P(Seeds, DrawnFineTuning, testing::Range(0, fine_tuning_draws()));
// In these, a shallow teacher's activations pass through both stages of an interleaved rank.
INSTANTIATE_TEST_SUITE_P(ShallowTeacher, DrawnFineTuning, testing::Values(51, 149));

// The gradients differ in their last bits, so nearly all moments round alike only if each element
// draws the same random number.
TEST(NarrowMoments, AreRoundedAlikeUnderTensorParallelism) {
  const Workload work{.model = tiny_model(),
                      .seq_len = 9,
                      .batch = 4,
                      .optimizer = make_optimizer({.lr = 3e-3, .moments = Moments::eight_bit})};
  const auto backend = make_cpu_backend(1);
  const Tensors whole = train_steps(work, {}, *backend, 1).first_moment;
  const Layout split{.mesh = {.tensor = 2, .dp_shard = 3}, .shard = Shard::optimizer};
  for (const auto& [name, values] : train_steps(work, split, *backend, 1).first_moment) {
    size_t differing = 0;
    for (size_t i = 0; i < values.size(); ++i) differing += values[i] != whole.at(name)[i] ? 1 : 0;
    EXPECT_LE(differing, values.size() / 100) << name;
  }
}

}  // namespace
}  // namespace grappe::test
