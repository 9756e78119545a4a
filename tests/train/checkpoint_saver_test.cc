// Tests when checkpoints are due: the first comes early, and saving takes at most 5% of the time.
#include "train/checkpoint_saver.h"

#include <gtest/gtest.h>

namespace grappe::test {
namespace {

TEST(CheckpointTimes, TheFirstComesEarlyAndASlowDiskTakesATwentiethAtMost) {
  const Interval every = RunConfig().checkpoint.every;
  EXPECT_EQ(every.steps, 0);
  EXPECT_EQ(seconds_between_saves(every, true, 0), 60);
  EXPECT_EQ(seconds_between_saves(every, false, 1), 600);
  EXPECT_DOUBLE_EQ(seconds_between_saves(every, false, 100), 2000);
  EXPECT_EQ(seconds_between_saves({.seconds = 90}, true, 100), 90);
}

}  // namespace
}  // namespace grappe::test
