// Tests that the watchdog tells a stuck worker from one that is slow, saving or throttled.
#include "cluster/worker/watchdog.h"

#include <gmock/gmock.h>

namespace grappe::test {
namespace {

class Watching : public testing::Test {
 protected:
  // The verdict within that many seconds, if there is one.
  ExitReason watch_for(int seconds, bool has_run) {
    for (int i = 0; i < seconds; ++i) {
      if (const std::optional<ExitReason> verdict = watchdog_.look(heartbeat, 1, has_run))
        return *verdict;
    }
    return {};
  }
  void take_a_step_of(int seconds) {
    ++heartbeat.step;
    EXPECT_EQ(watch_for(seconds + 1, true), ExitReason());
    ++heartbeat.step;
    ++heartbeat.finished_steps;
  }

  Heartbeat heartbeat;

 private:
  Watchdog watchdog_{10};
};

TEST_F(Watching, AThreadThatNeitherRunsNorWaitsIsStuck) {
  EXPECT_EQ(watch_for(10, false), ExitReason());
  EXPECT_EQ(watch_for(1, false).kind, ExitReason::Kind::crashed);
}

TEST_F(Watching, SlowWorkAndWaitingForItAreNoFailure) {
  take_a_step_of(5000);
  heartbeat.waits = 1;
  EXPECT_EQ(watch_for(10'000, false), ExitReason());
}

TEST_F(Watching, ASaveMayHoldUpAStepForAnyTime) {
  take_a_step_of(1);
  heartbeat.waits = 1;
  heartbeat.is_saving = true;
  EXPECT_EQ(watch_for(10'000, false), ExitReason());
}

TEST_F(Watching, SoMayTheGovernor) {
  take_a_step_of(1);
  heartbeat.waits = 1;
  heartbeat.is_resting = true;
  EXPECT_EQ(watch_for(10'000, false), ExitReason());
}

TEST_F(Watching, StepsTooShortToBeSeenStillSetALimit) {
  heartbeat.step = 34;
  heartbeat.finished_steps = 33;
  heartbeat.waits = 1;
  EXPECT_EQ(watch_for(60, false), ExitReason());
  EXPECT_EQ(watch_for(2, false).kind, ExitReason::Kind::lost_peer);
}

TEST_F(Watching, OneThatSpinsIsNamedBeforeThoseThatWaitGiveUp) {
  take_a_step_of(2);
  EXPECT_EQ(watch_for(40, true), ExitReason());
  EXPECT_THAT(watch_for(2, true).reason,
              testing::HasSubstr("is stuck: it has been busy in step 2"));
  heartbeat.waits = 1;
  EXPECT_EQ(watch_for(35, false), ExitReason());
  EXPECT_EQ(watch_for(5, false).kind, ExitReason::Kind::lost_peer);
}

}  // namespace
}  // namespace grappe::test
