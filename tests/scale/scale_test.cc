// Counts what each worker and each agent does at 1,024 and at 16,384 workers, and prints it.
#include <gmock/gmock.h>

#include <numeric>

#include "backend/host_stream.h"
#include "cluster/simulation.h"
#include "runtime/save_together.h"
#include "runtime/shard_lookup.h"
#include "scale/simulated_workers.h"

namespace grappe::test {
namespace {

constexpr int kWorkersPerMachine = 8;
constexpr int kFew = 1024;
constexpr int kMany = 16'384;
constexpr double kLogarithmicGrowth = 14.0 / 10;

// The state is four matrices, and each rank holds an even share of their rows.
constexpr int64_t kRows = 1 << 20;
constexpr int kTensors = 4;

std::vector<TensorSlice> slices_of(int rank, int workers) {
  const Range rows = split_evenly(kRows, workers, rank);
  std::vector<TensorSlice> slices;
  slices.reserve(kTensors);
  for (int tensor = 0; tensor < kTensors; ++tensor)
    slices.push_back({std::to_string(tensor), {rows, {0, 1}}, tensor * kRows + rows.begin});
  return slices;
}

// Each element is its own offset.
void count_up(int64_t offset, std::span<float> out) {
  std::iota(out.begin(), out.end(), static_cast<float>(offset));
}

void load(HostGroup& group, const CheckpointStore& store, int64_t step) {
  const WantedSlices wanted{"weights", slices_of(group.rank(), group.workers())};
  const ShardedState state = ShardLookup(group, store.shards(step).source()).open({&wanted, 1});
  for (const TensorSlice& slice : wanted.slices) {
    std::vector<float> values(slice.box.size());
    std::vector<float> expected(values.size());
    state.weights()->read(slice.name, slice.box, values);
    count_up(slice.offset, expected);
    if (values != expected) fail("rank {} has loaded wrong values", group.rank());
  }
}

void save(HostGroup& group, const CheckpointStore& store, int64_t step) {
  const int rank = group.rank();
  const RunSpec spec;
  const auto parts_of = [&](int /*number*/) {
    return std::vector<StatePart>{{"weights", slices_of(rank, group.workers()), count_up}};
  };
  save_together(group, store,
                {.step = step,
                 .run = spec,
                 .shards = group.workers(),
                 .own = {&rank, 1},
                 .parts_of = parts_of,
                 .commit = [&](const Manifest& manifest) { store.commit(manifest); },
                 .on_storage_error = {}});
}

// A gradient sum over all ranks, a vote, and an exchange of telemetry.
void take_step(const SimulatedWorker& worker, HostGroup& everyone) {
  const int workers = everyone.workers();
  const auto data = worker.transport.connect(
      process_group_of({.dp_shard = workers}, Group::dp_shard, worker.rank));
  std::vector<float> gradients(16, 1);
  InlineStream stream;
  data->launch(
      {ops::AllReduce{}, {}, {{reinterpret_cast<std::byte*>(gradients.data()), DType::f32, 16, 1}}},
      stream);
  std::array<int64_t, 1> votes = {1};
  everyone.sum(votes);
  const std::string own = std::to_string(worker.rank);
  if (gradients[15] != static_cast<float>(workers) || votes[0] != workers ||
      everyone.scatter(everyone.gather(own)) != own)
    fail("rank {} has wrong results", worker.rank);
}

// One generation: it connects, loads the last checkpoint, takes a step, saves and leaves.
std::vector<Costs> run_generation(int workers, int64_t step, Objects& objects) {
  std::vector<int> first_ranks;
  for (int rank = 0; rank < workers; rank += kWorkersPerMachine) first_ranks.push_back(rank);
  return simulate_workers(workers, objects, [&](const SimulatedWorker& worker) {
    const CheckpointStore store(worker.storage);
    HostGroup everyone(worker.transport, "everyone", worker.rank, workers, first_ranks);
    HostGroup savers(worker.transport, "savers", worker.rank, workers, first_ranks);
    if (step > 0) load(everyone, store, step);
    take_step(worker, everyone);
    save(savers, store, step + 1);
    worker.rendezvous.exit_barrier(worker.rank, workers);
  });
}

// The most that any worker does in the generation after a machine is lost, when all slices shift.
Costs most_in_a_recovery(int workers) {
  Objects objects;
  run_generation(workers, 0, objects);
  Costs most;
  for (const Costs& costs : run_generation(workers - kWorkersPerMachine, 1, objects)) {
    for (const auto kind : {&Costs::connections, &Costs::messages, &Costs::rendezvous_requests,
                            &Costs::storage_requests, &Costs::shard_bytes})
      most.*kind = std::max(most.*kind, costs.*kind);
  }
  fmt::print(
      "{} workers, the most of any: {} connections, {} messages, {} rendezvous requests, {} "
      "storage requests, {} bytes of shards\n",
      workers, most.connections, most.messages, most.rendezvous_requests, most.storage_requests,
      most.shard_bytes);
  return most;
}

TEST(Scale, AWorkersCostsGrowWithTheLogarithmOfTheWorkers) {
  const Costs few = most_in_a_recovery(kFew);
  const Costs many = most_in_a_recovery(kMany);
  for (const auto kind : {&Costs::connections, &Costs::messages, &Costs::rendezvous_requests})
    EXPECT_LE(many.*kind, 1.05 * kLogarithmicGrowth * static_cast<double>(few.*kind));
  EXPECT_LE(many.storage_requests, few.storage_requests);
  // It writes its own shard, and reads at most three: those are of 1 kB and a header.
  EXPECT_LT(many.shard_bytes, 4 * (kTensors * kRows * sizeof(float) / kMany + 600));
}

// The real agents, with simulated workers and a simulated store.
double store_bytes_per_machine_in_a_recovery(int workers) {
  const int machines = workers / kWorkersPerMachine;
  Simulation world(1, {.steps = 1'000'000, .min_workers = workers, .timeout_s = 5});
  for (int i = 0; i < machines; ++i) world.add_machine(kWorkersPerMachine);
  while (world.steps_logged() == 0) world.run_for(1);
  const int64_t settled = world.store_bytes();
  const int64_t generation = world.assignment().generation;
  world.crash_worker(1);
  while (world.assignment().generation == generation || world.assignment().plan.empty())
    world.run_for(0.5);
  for (const int64_t step = world.steps_logged(); world.steps_logged() <= step;) world.run_for(0.5);
  EXPECT_EQ(world.workers(), workers);
  const double bytes = static_cast<double>(world.store_bytes() - settled) / machines;
  fmt::print("{} workers: {:.0f} bytes to and from the store for each machine\n", workers, bytes);
  return bytes;
}

TEST(Scale, AnAgentsStoreTrafficDoesNotGrow) {
  const double few = store_bytes_per_machine_in_a_recovery(kFew);
  EXPECT_LT(store_bytes_per_machine_in_a_recovery(kMany), kLogarithmicGrowth * few);
}

}  // namespace
}  // namespace grappe::test
