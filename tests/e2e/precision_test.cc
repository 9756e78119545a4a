// Tests what train.precision = "auto" chooses on a processor that multiplies bf16.
#include "backend/cpu/kernels.h"
#include "e2e/project.h"

namespace grappe::test {
namespace {

class Bf16Processor : public Project {
 protected:
  void SetUp() override {
    if (cpu::instruction_set() != std::string("AVX-512")) GTEST_SKIP() << "this needs AVX-512";
  }

  // The instructions may be emulated, so the runs are very short.
  Json start_of(const std::string& run, int steps, const ProcessOptions& options,
                const Words& more = {}) const {
    succeed(train(run, Words{"train.batch=2", "data.eval=[]", "model.config.num_hidden_layers=1",
                             fmt::format("train.steps={}", steps)} +
                           more),
            options);
    return events(run, "start").back();
  }

  const ProcessOptions with_bf16{{"LD_PRELOAD=" GRAPPE_BF16_PROCESSOR}};
};

TEST_F(Bf16Processor, TrainsInBf16ByDefaultToTheSameLossAndAResumedRunKeepsItsOwn) {
  const Json start = start_of("bf16", 4, with_bf16);
  EXPECT_EQ(start.at("precision"), "bf16");
  EXPECT_THAT(start.at("device").get<std::string>(), testing::HasSubstr("AVX-512 and BF16"));
  EXPECT_EQ(start_of("fp32", 4, {}).at("precision"), "fp32");
  EXPECT_NE(losses("bf16"), losses("fp32"));
  EXPECT_THAT(losses("bf16"), testing::Pointwise(testing::DoubleNear(0.01), losses("fp32")));

  EXPECT_EQ(start_of("fp32", 5, with_bf16).at("precision"), "fp32");
  const Words evaluation = {"eval", "fp32", "--data", "eval.npy", "--json"};
  EXPECT_EQ(succeed(evaluation, with_bf16).out, succeed(evaluation).out);
  EXPECT_EQ(start_of("bf16", 5, {}).at("precision"), "bf16");
  EXPECT_EQ(start_of("bf16", 6, {}, {"train.precision=fp32"}).at("precision"), "fp32");
}

}  // namespace
}  // namespace grappe::test
