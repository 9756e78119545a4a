// Tests the coordinator's fault tolerance, with real agents in a seeded simulation of a cluster.
#include <gmock/gmock.h>

#include "base/text.h"
#include "cluster/simulation.h"
#include "io/system.h"

namespace grappe::test {
namespace {

constexpr int64_t kWithoutEnd = 1'000'000;

void survive_faults(uint64_t seed, int machines, int faults) {
  Dice dice(seed + 1'000'000);
  const CoordinatorSettings rules{
      .steps = 500,
      .min_workers = dice.between(1, machines),
      .max_workers = dice.flip() ? 0 : dice.between(machines, 2 * machines),
      .timeout_s = 2};
  Simulation world(seed, rules);
  for (int i = 0; i < machines; ++i) world.add_machine(dice.between(1, 3));
  world.add_machine(2);  // or seven workers might be all there is
  for (int i = 0; i < faults; ++i) {
    world.run_for(dice.flip() ? dice.between(0, 30) * 0.01 : dice.between(0, 40) * 0.1);
    world.strike_at_random();
  }
  world.run_for(250);
  EXPECT_EQ(world.saved_step(), rules.steps) << world.describe();
  EXPECT_EQ(world.steps_logged(), rules.steps);
  EXPECT_EQ(world.machines_alive(), 0);
}

class SimulatedFaults : public testing::TestWithParam<int> {};

TEST_P(SimulatedFaults, BreakNothingAndTheRunEndsOnceTheyDo) {
  const int64_t seeds = parse_integer(environment("GRAPPE_SEEDS")).value_or(400);
  for (int64_t seed = GetParam(); seed < seeds && !HasFailure(); seed += 4) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    EXPECT_NO_THROW(survive_faults(seed, 1 + static_cast<int>(seed % 5), 30));
  }
}

INSTANTIATE_TEST_SUITE_P(Agents, SimulatedFaults, testing::Range(0, 4));

// A machine was cut off in generation 3, and the run went back from step 90 to step 60 without it.
TEST(ProposedRanks, SnapshotsOfStepsThatWereRolledBackAreNotUsed) {
  const SnapshotId ancestor{3, 60, false, 1};
  const Member returned{.id = "a", .snapshots = {{{{3, 90, true, 1}, 0}}, {{ancestor, 0}}}};
  const Member stayed{.id = "b", .snapshots = {{{{4, 70, true, 2}, 1}}}};
  EXPECT_EQ(complete_snapshots({&returned, &stayed}, {.last_loaded = 4, .ancestors = {ancestor}}),
            std::vector{ancestor});
}

TEST(SimulatedAgents, ALargeClusterSurvivesFaults) {
  survive_faults(1, static_cast<int>(parse_integer(environment("GRAPPE_MACHINES")).value_or(200)),
                 12);
}

TEST(SimulatedAgents, StoreTrafficIsLinearInMachinesAndNoneWhileHealthy) {
  const auto bytes_for_a_recovery = [](int machines) {
    Simulation world(1, {.steps = kWithoutEnd, .timeout_s = 2});
    for (int i = 0; i < machines; ++i) world.add_machine(2);
    world.run_for(12);
    const int64_t settled = world.store_bytes();
    const int64_t step = world.steps_logged();
    world.run_for(2);
    EXPECT_GT(world.steps_logged(), step + 15);
    EXPECT_EQ(world.store_bytes(), settled);
    world.crash_worker(0);
    world.run_for(8);
    EXPECT_EQ(world.workers(), 2 * machines);
    return static_cast<double>(world.store_bytes() - settled);
  };
  EXPECT_LT(bytes_for_a_recovery(128), 8 * 1.25 * bytes_for_a_recovery(16));
}

TEST(SimulatedAgents, ALiveReplicaOrAPlannedChangeLosesNoStep) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Simulation world(seed, {.steps = kWithoutEnd, .timeout_s = 5});
    for (int i = 0; i < 4; ++i) world.add_machine(1);
    world.run_for(10);
    world.crash_worker(seed);
    world.run_for(10);
    world.crash_machine(seed);
    world.run_for(20);
    for (const int workers : {1, 3, 2}) {
      world.request({OwnerRequest::Kind::resize, workers});
      world.run_for(10);
      EXPECT_EQ(world.workers(), workers);
    }
    EXPECT_GT(world.steps_logged(), 400);
    EXPECT_EQ(world.steps_lost(), 0);
  }
}

// A crash comes between the audit that passed and the one that fails.
TEST(SimulatedAgents, CorruptionGoesBackToTheLastVerifiedSnapshot) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Simulation world(seed, {.steps = kWithoutEnd, .timeout_s = 5});
    for (int i = 0; i < 3; ++i) world.add_machine(1);
    world.run_for(10 + static_cast<double>(seed) / 7);
    world.crash_worker(seed);
    const int64_t step = world.steps_logged();
    while (world.steps_logged() == step) world.run_for(0.01);
    world.corrupt();
    world.run_for(10);
    EXPECT_FALSE(world.has_wrong_steps());
    EXPECT_GT(world.steps_lost(), 0);
    EXPECT_LE(world.steps_lost(), 15) << "seed " << seed;
  }
}

TEST(SimulatedAgents, AStragglerIsReplacedOrDroppedOnlyWhereThatIsFaster) {
  const auto hosts_after = [](int max_workers, const Straggler& straggler) {
    Simulation world(1, {.steps = kWithoutEnd, .max_workers = max_workers, .timeout_s = 5});
    for (int i = 0; i < 3; ++i) world.add_machine(1);
    world.run_for(10);
    const std::string slow = world.assignment().machines.at(straggler.rank).member;
    world.report_straggler(straggler);
    world.run_for(10);
    EXPECT_EQ(world.steps_lost(), 0);
    return std::pair(world.workers(), world.assignment().ranks_of(slow) != nullptr);
  };
  for (const int rank : {0, 1}) {
    EXPECT_EQ(hosts_after(2, {rank, 3, 1.5}), std::pair(2, false));
    EXPECT_EQ(hosts_after(3, {rank, 3, 1.5}), std::pair(3, true));
    EXPECT_EQ(hosts_after(3, {rank, 3, 3}), std::pair(2, false));
  }
}

void expect_training_on(Simulation& world, int workers) {
  const int64_t step = world.steps_logged();
  world.run_for(3);
  EXPECT_GT(world.steps_logged(), step);
  EXPECT_EQ(world.workers(), workers);
}

// A worker dies in the middle of each outage, so the state is only in the agents' memory.
TEST(SimulatedAgents, AnOutageThatAllShareEndsNoMachineAndNeedsNoCheckpoint) {
  const std::map<std::string, std::function<void(Simulation&)>> outages = {
      {"full disk", [](Simulation& world) { world.fill_disk(100); }},
      {"no directory", [](Simulation& world) { world.take_directory_away(100); }},
      {"no peers", [](Simulation& world) { world.cut_from_peers(100); }},
      {"no network", [](Simulation& world) { world.pull_all_cables(100); }},
      {"full store", [](Simulation& world) { world.fill_store(100); }},
      {"wiped store", [](Simulation& world) { world.wipe_store(); }}};
  for (const auto& [name, begin] : outages) {
    for (uint64_t seed = 0; seed < 10; ++seed) {
      SCOPED_TRACE(fmt::format("{}, seed {}", name, seed));
      Simulation world(seed, {.steps = kWithoutEnd, .min_workers = 2, .timeout_s = 2});
      for (int i = 0; i < 4; ++i) world.add_machine(1);
      world.run_for(10 + static_cast<double>(seed) / 3);
      begin(world);
      world.run_for(1);
      world.crash_worker(seed);
      world.run_for(130);
      expect_training_on(world, 4);
      EXPECT_THAT(world.exits(), testing::IsEmpty());
      // The first machines that are back may hold only a periodic snapshot.
      EXPECT_LE(world.steps_lost(), name == "no peers" ? 3 : 0);
    }
  }
}

TEST(SimulatedAgents, AMachineWhoseOwnStorageOrNetworkIsBadLeavesAlone) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Simulation world(seed, {.steps = kWithoutEnd, .timeout_s = 2});
    for (int i = 0; i < 4; ++i) world.add_machine(1);
    world.run_for(10);
    seed < 12 ? world.take_directory_away(1000, seed) : world.cut_from_peers(1000, seed);
    world.run_for(70);
    expect_training_on(world, 4);  // with the one that has replaced it
    EXPECT_THAT(world.exits(), testing::ElementsAre(ExitCode::unfit));
    EXPECT_EQ(world.steps_lost(), 0);
  }
}

TEST(SimulatedAgents, AResizeThatCannotStartIsUndoneAndRefusedOnce) {
  Simulation world(1, {.steps = kWithoutEnd, .max_workers = 2, .max_restarts = 0, .timeout_s = 2});
  for (int i = 0; i < 2; ++i) world.add_machine(2);
  world.run_for(10);
  world.make_size_fail(4);
  EXPECT_EQ(world.request({OwnerRequest::Kind::resize, 4}), "");
  world.run_for(10);
  expect_training_on(world, 2);
  EXPECT_EQ(world.steps_lost(), 0);
  EXPECT_THAT(world.request({OwnerRequest::Kind::resize, 4}), testing::HasSubstr("out of memory"));
  EXPECT_EQ(world.request({OwnerRequest::Kind::resize, 4}), "");
}

TEST(SimulatedAgents, ADrainedMachineStaysWhileOthersLoadItsShards) {
  Simulation world(1, {.steps = kWithoutEnd, .timeout_s = 2});
  for (int i = 0; i < 2; ++i) world.add_machine(1);
  world.run_for(10);
  world.slow_down_loads(20);
  world.request({OwnerRequest::Kind::drain, 0, "m00001"});
  world.run_for(5);
  const int64_t step = world.steps_logged();
  world.run_for(19);
  EXPECT_EQ(world.failed_loads(), 0);
  EXPECT_GT(world.steps_logged(), step);
}

}  // namespace
}  // namespace grappe::test
