// Tests learning rate schedules, and AdamW's weight decay and mixed precision.
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "optim/learning_rate.h"
#include "support/expect.h"
#include "support/training.h"

namespace grappe::test {
namespace {

TEST(LearningRate, FollowsEachSchedule) {
  const auto rate = [](Schedule schedule, int64_t step) {
    return learning_rate({.lr = 11, .min_lr = 1, .schedule = schedule, .warmup_steps = 10}, step,
                         110);
  };
  EXPECT_DOUBLE_EQ(rate(Schedule::cosine, 1), 1.1);
  EXPECT_DOUBLE_EQ(rate(Schedule::cosine, 10), 11);
  EXPECT_DOUBLE_EQ(rate(Schedule::cosine, 11), 11);
  EXPECT_DOUBLE_EQ(rate(Schedule::cosine, 36), 1 + 5 * (1 + std::sqrt(0.5)));
  EXPECT_DOUBLE_EQ(rate(Schedule::linear, 36), 8.5);
  EXPECT_NEAR(rate(Schedule::wsd, 91), 11, 1e-12);
  EXPECT_NEAR(rate(Schedule::wsd, 101), 6, 1e-12);
  EXPECT_DOUBLE_EQ(rate(Schedule::constant, 110), 11);
}

// Returns the weights before and after `steps` steps on a batch whose every target is `target`.
std::pair<Tensors, Tensors> weights_around(DType type, const OptimizerSection& optimizer, int steps,
                                           int32_t target) {
  const Workload work{
      .model =
          tiny_model({{"model_type", "qwen3"}, {"attention_bias", true}, {"num_hidden_layers", 1}}),
      .seq_len = 2,
      .optimizer = make_optimizer(optimizer)};
  Trajectory before;
  Trajectory after;
  on_each_rank(1, *make_cpu_backend(1), [&](const WorkerEnvironment& environment) {
    Worker worker(work, {.type = type}, environment);
    load_random_weights(worker, work);
    collect_state(worker, work, before);
    for (int step = 1; step <= steps; ++step) {
      start_gradients(worker, {{1, 2}, {target, target}}, 1, 2);
      apply_update(worker, *work.optimizer, await_gradients(worker), step, optimizer.lr);
    }
    collect_state(worker, work, after);
  });
  return {before.weights, after.weights};
}

TEST(AdamW, NormsAndBiasesDoNotDecay) {
  const auto [before, after] =
      weights_around(DType::f32, {.lr = 1, .weight_decay = 0.5}, 1, kNoTarget);
  for (const auto& [name, values] : before) {
    const bool decays = !name.ends_with("norm.weight") && !name.ends_with(".bias");
    EXPECT_EQ(after.at(name)[3], values[3] * (decays ? 0.5F : 1)) << name;
  }
}

// Each update is a four-hundredth of the gap between 1 and the bf16 number below it.
TEST(AdamW, AThousandTinyUpdatesMoveABf16WeightAsInFp32) {
  const auto moves = [](DType type) {
    const auto [before, after] = weights_around(type, {.lr = 1e-5}, 1000, 5);
    std::vector<float> change = after.at("model.norm.weight");
    for (float& value : change) value -= 1;
    return change;
  };
  const std::vector<float> wide = moves(DType::f32);
  const std::vector<float> bf16 = moves(DType::bf16);
  double length = 0;
  double error = 0;
  for (size_t i = 0; i < wide.size(); ++i) {
    length += std::abs(wide[i]) / static_cast<double>(wide.size());
    error += std::abs(bf16[i] - wide[i]) / static_cast<double>(wide.size());
  }
  EXPECT_GT(length, 0.007);
  EXPECT_LT(error, 0.03 * length);
}

}  // namespace
}  // namespace grappe::test
