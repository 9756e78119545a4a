// Tests that the fence keeps processes of an earlier generation from changing the run directory.
#include "io/fence.h"

#include <gmock/gmock.h>

#include "checkpoint/run_directory.h"

namespace grappe::test {
namespace {

TEST(WriteFence, AStaleGenerationChangesNothing) {
  const TemporaryFolder folder;
  const RunDirectory run(folder.path());
  const std::vector<StatePart> parts = {
      {"weights", {{"w", {{0, 1}, {0, 1}}, 0}}, [](int64_t /*offset*/, std::span<float> out) {
         out[0] = 1;
       }}};
  const CheckpointStore stale = run.checkpoints(3);
  ASSERT_EQ(run.fence(3).take(), 0);
  run.fence(3).secure();
  const auto write = [&](int64_t step) {
    const Manifest manifest = stale.begin(step, {}, 1, "id");
    stale.write_shard(manifest, 0, parts);
    return manifest;
  };
  for (const int64_t step : {1, 2}) stale.commit(write(step));
  const Manifest unfinished = write(3);
  File metrics(run.metrics_file(), File::Mode::append);
  metrics.write("before\n");

  // An NFS client goes on using a folder that it has looked up, wherever that is moved to.
  const File remembered(run.fence(3).staging().path(), File::Mode::read);
  const Path as_remembered = fmt::format("/proc/self/fd/{}", remembered.descriptor());
  ASSERT_TRUE(std::filesystem::exists(as_remembered / "step-00000003.partial"));
  ASSERT_EQ(run.fence(5).take(), 3);
  run.fence(5).secure();
  EXPECT_FALSE(std::filesystem::exists(as_remembered / "step-00000003.partial"));
  EXPECT_ANY_THROW(File(as_remembered / "status.json", File::Mode::replace));
  run.take_over_logs(5, true, true);
  metrics.write("after\n");
  EXPECT_EQ(read_file(run.metrics_file(), 100), "before\n");
  EXPECT_ANY_THROW(stale.commit(unfinished));
  EXPECT_ANY_THROW(write(4));
  EXPECT_ANY_THROW(stale.prune(1));
  EXPECT_ANY_THROW(stale.set_aside(2));
  EXPECT_ANY_THROW(run.fence(3).write(run.status_file(), "stale"));
  EXPECT_ANY_THROW(run.take_over_logs(3, true, true));
  EXPECT_EQ(run.fence(4).take(), std::nullopt);
  EXPECT_THAT(stale.steps(), testing::ElementsAre(1, 2));
  EXPECT_FALSE(run.status_file().exists());
  EXPECT_EQ(run.fence(3).holder(), 5);
}

}  // namespace
}  // namespace grappe::test
