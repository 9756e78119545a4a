// Tests the progress line that is shown during a long step.
#include "observe/progress.h"

#include <gmock/gmock.h>

#include <latch>

#include "base/text.h"

namespace grappe::test {
namespace {

TEST(Progress, ALongStepShowsHowFarItIsAndTheTimeLeft) {
  constexpr int kLooks = 7;  // one each second
  std::latch has_looked(1);
  int looks = 0;
  testing::internal::CaptureStderr();
  {
    TrainingProgress progress(10, [&] {
      if (++looks == kLooks) has_looked.count_down();
      return TrainingProgress::StepUnderWay{.step = 2, .fraction_done = 0.25};
    });
    progress.add({.step = 1, .loss = 3, .step_s = 4});
    has_looked.wait();
  }
  // 8.75 steps of 4 s.
  EXPECT_THAT(
      testing::internal::GetCapturedStderr(),
      testing::HasSubstr("step 2/10 is 25% done  loss 3.0000  " + format_duration(35) + " left"));
}

}  // namespace
}  // namespace grappe::test
