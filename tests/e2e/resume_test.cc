// Tests resuming from checkpoints after kills, signals, full disks and damage, and the refusal of a
// changed run.
#include <csignal>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "checkpoint/run_directory.h"
#include "e2e/project.h"
#include "io/json_file.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

constexpr const char* kEndless = "train.steps=1000000";
constexpr const char* kConstant = "optimizer.schedule=constant";

// 300 steps are 70 epochs.
TEST_F(Project, KilledAtRandomMomentsItEndsWithTheSameBits) {
  const Words settings = {"train.steps=300", "checkpoint.every=3"};
  succeed(train("whole", settings));
  Dice dice(1);
  int kills = 0;
  for (int step = 0; step < 280; step += dice.between(5, 25)) {
    Process process(at(""), train("killed", settings));
    await_step("killed", step);
    std::this_thread::sleep_for(std::chrono::microseconds(dice.between(0, 5000)));
    ::kill(process.pid(), SIGKILL);
    kills += process.wait().code == 128 + SIGKILL ? 1 : 0;
  }
  EXPECT_GT(kills, 3);
  succeed(train("killed", settings));
  EXPECT_EQ(losses("killed"), losses("whole"));
  EXPECT_EQ(hash("killed"), hash("whole"));
}

TEST_F(Project, AKillOrAFullDiskAtAnyWriteLeavesACheckpoint) {
  const Words settings = {"model.config.num_hidden_layers=1", "checkpoint.every=1",
                          "checkpoint.keep=1", "cluster.max_restarts=0", kConstant};
  const Words one_step = settings + Words{"train.steps=1"};
  const Words two_steps = settings + Words{"train.steps=2"};
  succeed(train("start", one_step));
  succeed(train("whole", two_steps));
  const std::string expected = hash("whole");
  int writes = INT32_MAX;  // unknown until a kill comes after the last write
  for (const std::string fault : {"kill", "full"}) {
    for (int number = 1; number < writes; ++number) {
      SCOPED_TRACE(fmt::format("{} at write {}", fault, number));
      std::filesystem::remove_all(at("r"));
      std::filesystem::copy(at("start"), at("r"), std::filesystem::copy_options::recursive);
      const Outcome outcome =
          grappe(train("r", two_steps), {{"LD_PRELOAD=" GRAPPE_WRITE_FAULTS, "FAULT=" + fault,
                                          fmt::format("FAULT_AT={}", number)}});
      if (fault == "kill" && outcome.code == 0) writes = number;
      ASSERT_NE(outcome.code, 2) << outcome.err;
      // A full disk ends a run only before it has begun.
      if (fault == "full" && outcome.code != 0) {
        EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("No space left"),
                                                testing::Not(HasSubstr("resuming"))));
      }
      EXPECT_GE(RunDirectory(at("r")).open_checkpoint(std::nullopt).step(), 1);
      if (outcome.code != 0) succeed(train("r", two_steps));
      ASSERT_EQ(losses("r"), losses("whole"));
      ASSERT_EQ(hash("r"), expected);
    }
  }
  EXPECT_GT(writes, 40);
}

TEST_F(Project, ADamagedCheckpointIsNamedAndTheOneBeforeIsUsed) {
  succeed(train("r"));
  const std::string expected = hash("r");
  const auto damage = [&](const std::string& step) {
    const Path shard = at("r/checkpoints/step-000000" + step + "/shard-00000.safetensors");
    std::string bytes = read_file(shard, 1e7);
    bytes[bytes.size() / 2] ^= 1;
    write_file_atomically(shard, bytes);
  };
  damage("12");
  const Outcome outcome = succeed(train("r"));
  EXPECT_THAT(outcome.err,
              HasSubstr("step-00000012/shard-00000.safetensors does not match its checksum"));
  EXPECT_THAT(outcome.err, HasSubstr("resuming from step 8"));
  EXPECT_EQ(losses("r").size(), 12);
  EXPECT_EQ(hash("r"), expected);
  for (const char* step : {"04", "08", "12"}) damage(step);
  expect_refusal(train("r"), "there is no earlier checkpoint");
  EXPECT_EQ(losses("r").size(), 12);
}

TEST_F(Project, ASignalSavesAndExitsWith75) {
  const Words settings = {kConstant, "checkpoint.every=1h"};
  size_t steps = 0;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGHUP}) {
    Process process(at(""), train("r", settings + Words{kEndless}));
    await_step("r", static_cast<int64_t>(steps) + 2);
    if (signal == SIGINT)
      expect_refusal(train("r"), "in use by a live run (process " + std::to_string(process.pid()));
    ::kill(signal == SIGINT ? -process.pid() : process.pid(),
           signal);  // a terminal signals the group
    EXPECT_EQ(process.wait().code, 75);
    steps = losses("r").size();
    EXPECT_EQ(events("r", "checkpoint").back().at("step"), steps);
  }
  const Words longer = settings + Words{fmt::format("train.steps={}", steps + 2)};
  succeed(train("r", longer));
  succeed(train("whole", longer));
  EXPECT_EQ(hash("r"), hash("whole"));
}

TEST_F(Project, AResumeWithAnotherModelOrDataIsRefused) {
  succeed(train("r"));
  write_ids(at("other.npy"), learnable_ids(16 * 30 + 5, 101, 9));
  expect_refusal(train("r", {"model.config.intermediate_size=38"}),
                 "intermediate_size was 37, and is now 38");
  expect_refusal(train("r", {"model.config.rope_theta=500"}), "another model");
  expect_refusal(train("r", {"data.train=other.npy"}), "other data:\n  data.train was");
  expect_refusal(train("r", {"train.batch=8"}), "train.batch was 7");
  succeed({"export", "r", "a", "--step", "8"});
  succeed({"export", "r", "b"});
  succeed(train("tuned", {"model.from=a"}));
  expect_refusal(train("tuned", {"model.from=b"}), "the initial state of the weights was");

  EXPECT_THAT(succeed(train("r")).err, HasSubstr("already at step 12"));
  std::filesystem::rename(at("train.npy"), at("moved.npy"));
  succeed(train("r", {"train.steps=15", "data.train=moved.npy", "checkpoint.every=0.000001s"}));
  EXPECT_EQ(losses("r").size(), 15);
  EXPECT_THAT(RunDirectory(at("r")).checkpoints().steps(), testing::ElementsAre(13, 14, 15));
}

TEST_F(Project, AGradientThatIsNotFiniteIsNeverApplied) {
  succeed(train("r", {"train.steps=4"}));
  const Outcome outcome =
      grappe(train("r", {"optimizer.lr=1e12", "checkpoint.every=1", "checkpoint.keep=99"}));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("is not finite, so the step was not applied"));
  const int64_t bad_step = events("r", "non_finite").at(0).at("step");
  EXPECT_EQ(losses("r").size(), bad_step - 1);
  EXPECT_EQ(RunDirectory(at("r")).open_checkpoint(std::nullopt).step(), bad_step - 1);
}

// The plan says how much memory a run needs. Loading, saving, resuming and exporting must all work
// within that, plus what the program maps at startup.
TEST_F(Project, ARunThatFitsAlsoLoadsSavesAndExports) {
  const Words large = {"model.config.hidden_size=512", "model.config.intermediate_size=3000",
                       "checkpoint.every=1", "train.batch=2"};
  succeed(train("free", large + Words{"train.steps=1"}));
  const int64_t planned = events("free", "start").at(0).at("peak_bytes");
  const ProcessOptions capped{
      .data_limit_bytes = planned + make_cpu_backend(1)->traits().reserved_bytes + 10'000'000};
  succeed({"export", "free", "base"}, {.data_limit_bytes = 40'000'000});
  succeed(train("r", large + Words{"train.steps=2", "model.from=base"}), capped);
  succeed(train("r", large + Words{"train.steps=3", "model.from=base"}), capped);
  expect_refusal(train("s", large), "where ulimit leaves", {.data_limit_bytes = planned * 3 / 4});
}

}  // namespace
}  // namespace grappe::test
