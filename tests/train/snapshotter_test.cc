// Tests the just-in-time snapshots that a worker takes when it is interrupted.
#include "train/snapshotter.h"

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "support/snapshot_collector.h"

namespace grappe::test {
namespace {

// Both states are needed: other ranks may have applied the step, or may never learn its totals.
TEST(Snapshotter, AWorkerThatIsCutOffInTheVoteLeavesBothStates) {
  const Workload work{.model = tiny_model(), .seq_len = 8, .batch = 3, .optimizer = adamw()};
  const auto backend = make_cpu_backend(1);
  const WorkerTask task{.plan = {.layout = {}, .memory = {}, .has_room_for_snapshot = true}};
  SnapshotCollector collector;
  on_each_rank(1, *backend, [&](const WorkerEnvironment& environment) {
    Worker worker(work, {}, environment);
    Snapshotter snapshotter(worker, task, collector);
    load_random_weights(worker, work);
    snapshotter.on_loaded();
    const auto take_step = [&](int64_t step, const std::function<void()>& vote) {
      start_step(worker, work, step);
      const GradientStats gradients = await_gradients(worker);
      snapshotter.commit(vote, [&] {
        start_update(worker, *adamw(), gradients, step, kOptimizer.lr);
        return StepMetrics{.step = step, .loss = 0.5};
      });
    };
    take_step(1, [&] { EXPECT_FALSE(snapshotter.interrupt([] {})); });
    EXPECT_THROW(take_step(2, [] { throw PeerError("lost"); }), PeerError);
    EXPECT_TRUE(snapshotter.interrupt([] {}));
    EXPECT_THROW(take_step(3, [] {}), PeerError);
  });
  ASSERT_EQ(collector.copies.size(), 2);
  for (const int step : {1, 2})
    EXPECT_TRUE(weights_in(collector.copies.at(step), work) ==
                train_steps(work, {}, *backend, step).weights);

  const TemporaryFolder folder;
  RunLog log(folder.path() / "metrics", folder.path() / "events");
  restore_metrics(log, {}, recent_steps_of(*collector.copies.at(2)), 2);
  EXPECT_THAT(read_file(folder.path() / "metrics", 1000),
              testing::MatchesRegex(R"(."step":1,"loss":0.5,.*"step":2,"loss":0.5,.*)"));
}

TEST(Snapshotter, TransfersAreAbortedBeforeTheStateIsCopied) {
  struct Spy : Transport {
    std::unique_ptr<Communicator> connect(const ProcessGroupInfo& /*group*/) override {
      return nullptr;
    }
    std::string describe() const override { return "a spy"; }
    void free_device() override { has_aborted = true; }
    bool has_aborted = false;
  } spy;
  const Workload work{.model = tiny_model(), .optimizer = adamw()};
  const auto backend = make_cpu_backend(1);
  const WorkerTask task{.plan = {.layout = {}, .memory = {}, .has_room_for_snapshot = true}};
  SnapshotCollector collector;
  Worker worker(work, {}, {0, *backend, spy, spy, {}, {}});
  Snapshotter snapshotter(worker, task, collector);
  snapshotter.on_loaded();
  EXPECT_TRUE(snapshotter.interrupt([&] { EXPECT_TRUE(spy.has_aborted); }));
  EXPECT_EQ(collector.copies.size(), 1);
}

}  // namespace
}  // namespace grappe::test
