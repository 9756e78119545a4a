// Runs each rank on a thread, and records the losses, gradient norms and final state.
#include "support/training.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <barrier>
#include <cmath>
#include <mutex>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "comm/host/host_transport.h"
#include "optim/adamw.h"
#include "runtime/shared_memory_rendezvous.h"

namespace grappe::test {
namespace {

void collect(Worker& worker, const Workload& work, const Region& region, Tensors& tensors) {
  const DType type =
      std::ranges::find(worker.plan().state.regions(), region, &StateRegion::region)->type;
  std::map<std::string, Shape> shapes;
  for (const NamedTensor& tensor : trained_tensors(work)) {
    shapes[tensor.name] = tensor.shape;
    const bool has_none =
        tensor.name.ends_with(kRoutingBias) && region.kind == Region::Kind::optimizer_state;
    tensors.try_emplace(tensor.name, tensor.shape.size(), has_none ? 0 : NAN);
  }
  for (const auto& [name, box, offset] : worker.plan().state.held_slices(region)) {
    std::vector<float> values(box.size());
    std::vector<std::byte> stored(box.size() * size_of(type));
    const std::byte* from = worker.memory(region) + offset * size_of(type);
    if (worker.layout().offloads(region)) {
      worker.synchronize();
      std::copy_n(from, stored.size(), stored.begin());
    } else {
      worker.device().download(from, stored);
    }
    cast_to_f32(type, stored.data(), values);
    int64_t differing = 0;
    for (int64_t i = 0; i < box.size(); ++i) {
      const int64_t row = box.rows.begin + i / box.columns.size();
      float& place =
          tensors[name][row * shapes[name].columns + box.columns.begin + i % box.columns.size()];
      differing += !std::isnan(place) && place != values[i] ? 1 : 0;
      place = values[i];
    }
    EXPECT_EQ(differing, 0) << "rank " << worker.rank() << " has another copy of " << name;
  }
}

// Returns the L2 distance, relative to the expected tensor's norm.
double distance(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    length += std::pow(expected[i], 2);
  }
  return std::sqrt(error / (length + 1e-20));
}

// Each two documents of a sequence become a pair, and a last one on its own becomes padding.
void make_pairs(int64_t seq_len, Batch& batch) {
  batch.sides.assign(batch.tokens.size(), kNoSide);
  batch.reference_margins.assign(batch.tokens.size(), 0.5F);
  for (int64_t first = 0; first < std::ssize(batch.tokens); first += seq_len) {
    const std::span positions = std::span(batch.positions).subspan(first, seq_len);
    const bool is_padding = std::ranges::count(positions, 0) == seq_len;
    const int64_t paired = is_padding ? 0 : std::ranges::count(positions, 0) / 2 * 2;
    for (int64_t i = 0, documents = 0; i < seq_len; ++i) {
      documents += positions[i] == 0 ? 1 : 0;
      if (documents <= paired)
        batch.sides[first + i] = documents % 2 == 1 ? kChosenSide : kRejectedSide;
    }
  }
}

}  // namespace

Batch uneven_batch(const Workload& work, int64_t step, Range sequences, int64_t padded_count) {
  Batch batch{std::vector<int32_t>(padded_count * work.seq_len),
              std::vector<int32_t>(padded_count * work.seq_len, kNoTarget),
              std::vector<int32_t>(padded_count * work.seq_len)};
  for (int64_t i = 0; i < sequences.size(); ++i) {
    const int64_t sequence = sequences.begin + i;
    const auto ids = learnable_ids(work.seq_len + 2, static_cast<int>(work.model.vocabulary),
                                   step * 1000 + sequence);
    const int64_t untrained = sequence * 5 % (work.seq_len + 1);
    std::copy_n(ids.begin() + 1, work.seq_len, batch.tokens.begin() + i * work.seq_len);
    std::copy(ids.begin() + 2 + untrained, ids.end(),
              batch.targets.begin() + i * work.seq_len + untrained);
    for (int64_t at = 0; at < work.seq_len; ++at)
      batch.positions[i * work.seq_len + at] = static_cast<int32_t>(at % (2 + sequence % 5));
  }
  if (work.dpo_beta) make_pairs(work.seq_len, batch);
  return batch;
}

int64_t target_count(const Workload& work, int64_t step) {
  const Batch whole = uneven_batch(work, step, {0, work.batch}, work.batch);
  return std::ssize(whole.targets) - std::ranges::count(whole.targets, kNoTarget);
}

void load_random_weights(Worker& worker, const Workload& work) {
  std::vector<NamedTensor> tensors = loss_graph(work).named_tensors();
  for (NamedTensor& tensor : tensors) {
    if (tensor.fill == Fill::zeros) tensor.fill = Fill::normal;
    // The usual rates can decay a state so fully that their gradient is below exact mode's unit.
    if (tensor.fill == Fill::log_rate) tensor.fill = Fill::normal;
  }
  worker.load_state(RandomTensors(tensors, 7, work.model.init_deviation));
}

void start_step(Worker& worker, const Workload& work, int64_t step) {
  const Layout& layout = worker.layout();
  const int64_t padded =
      int64_t{layout.micro_batches(work.batch, worker.coordinates())} * layout.micro_batch;
  start_gradients(
      worker, uneven_batch(work, step, layout.sequences(work.batch, worker.coordinates()), padded),
      work.batch, target_count(work, step));
}

void finish_step(Worker& worker, const Workload& work, int64_t step, Trajectory& trajectory) {
  const GradientStats gradients = await_gradients(worker);
  apply_update(worker, *work.optimizer, gradients, step, kOptimizer.lr);
  if (worker.rank() != 0) return;
  trajectory.losses.push_back(
      gradients.is_finite ? gradients.loss_sum / static_cast<double>(target_count(work, step))
                          : NAN);
  trajectory.norms.push_back(gradients.norm);
  trajectory.balance_losses.push_back(gradients.balance_loss_sum);
  trajectory.max_loads.push_back(
      std::isnan(gradients.expert_loads.max) ? 0 : gradients.expert_loads.max);
}

void collect_state(Worker& worker, const Workload& work, Trajectory& trajectory) {
  for (const StateRegion& state : worker.plan().state.regions()) {
    if (state.is_saved() && state.contents.name == kWeightsSet)
      collect(worker, work, state.region, trajectory.weights);
    if (state.contents.name == AdamW::kFirstMoment)
      collect(worker, work, state.region, trajectory.first_moment);
  }
}

void on_each_rank(int workers, const Backend& backend,
                  const std::function<void(const WorkerEnvironment&)>& body,
                  std::span<const char* const> addresses) {
  SharedMemoryRendezvous rendezvous(1 << 20);
  std::barrier leaving(workers);
  std::vector<std::jthread> threads;
  threads.reserve(workers);
  for (int rank = 0; rank < workers; ++rank) {
    threads.emplace_back([&, rank] {
      const auto transport = make_host_transport(
          rendezvous, {.address = addresses.empty() ? "127.0.0.1" : addresses[rank],
                       .deadline = std::chrono::minutes(2)});
      body({rank, backend, *transport, *transport, [] { return false; },
            [&] { leaving.arrive_and_wait(); }});
    });
  }
}

Trajectory train_steps(const Workload& work, const Layout& layout, const Backend& backend,
                       int steps, const AfterStep& after_step) {
  const auto on_ranks = [&](const RankBody& body) {
    on_each_rank(layout.workers(), backend, body);
  };
  return train_steps(work, layout, on_ranks, steps, after_step);
}

Trajectory train_steps(const Workload& work, const Layout& layout,
                       const std::function<void(const RankBody&)>& on_ranks, int steps,
                       const AfterStep& after_step) {
  check_for_deadlock(work, layout);
  Trajectory trajectory;
  std::mutex mutex;
  on_ranks([&](const WorkerEnvironment& environment) {
    Worker worker(work, layout, environment);
    load_random_weights(worker, work);
    for (int step = 1; step <= steps; ++step) {
      start_step(worker, work, step);
      finish_step(worker, work, step, trajectory);
      if (after_step) after_step(worker, environment);
    }
    worker.gather_weights();
    environment.exit_barrier();
    const std::scoped_lock lock(mutex);
    collect_state(worker, work, trajectory);
  });
  return trajectory;
}

void expect_all_to_all(const WorkerEnvironment& environment, int workers, int64_t columns) {
  const auto block = [&](int from, int to) {
    return std::vector<int64_t>(columns, 10 * from + to);
  };
  std::vector<int64_t> sent;
  std::vector<int64_t> expected;
  for (int peer = 0; peer < workers; ++peer) {
    std::ranges::copy(block(environment.rank, peer), std::back_inserter(sent));
    std::ranges::copy(block(peer, environment.rank), std::back_inserter(expected));
  }
  const std::unique_ptr<Device> device = environment.backend.open(0);
  const std::unique_ptr<Communicator> group = environment.device_transport.connect(
      process_group_of({.tensor = workers}, Group::tensor, environment.rank));
  const int64_t bytes = std::ssize(sent) * size_of(DType::i64);
  const DeviceMemory memory = device->allocate(2 * bytes);
  device->upload(std::as_bytes(std::span(sent)), memory.get());
  const Launch launch{ops::AllToAll{.group = Group::tensor},
                      {{memory.get(), DType::i64, workers, columns}},
                      {{memory.get() + bytes, DType::i64, workers, columns}}};
  group->launch(launch, device->compute_stream());
  std::vector<int64_t> received(sent.size());
  device->download(memory.get() + bytes, std::as_writable_bytes(std::span(received)));
  EXPECT_TRUE(received == expected);
  environment.exit_barrier();
  environment.device_transport.free_device();
}

void expect_alike(const Trajectory& actual, const Trajectory& expected, double tolerance) {
  ASSERT_EQ(actual.losses.size(), expected.losses.size());
  for (size_t i = 0; i < expected.losses.size(); ++i) {
    EXPECT_NEAR(actual.losses[i] / expected.losses[i], 1, tolerance) << "loss of step " << i + 1;
    EXPECT_NEAR(actual.norms[i] / expected.norms[i], 1, 10 * tolerance) << "norm of step " << i + 1;
    EXPECT_NEAR(actual.balance_losses[i], expected.balance_losses[i],
                10 * tolerance * expected.balance_losses[i]);
    EXPECT_NEAR(actual.max_loads[i], expected.max_loads[i],
                100 * tolerance * expected.max_loads[i]);
  }
  for (const auto& [name, weights] : expected.weights) {
    // Where RoPE does not rotate it, a key's bias has no gradient, and Adam scales up the noise.
    const double factor = name.ends_with("k_proj.bias") ? 50 : 10;
    EXPECT_LT(distance(actual.weights.at(name), weights), factor * tolerance) << name;
    EXPECT_LT(distance(actual.first_moment.at(name), expected.first_moment.at(name)),
              10 * tolerance)
        << name;
  }
}

Layout one_data_rank(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  return {.mesh = {.tensor = mesh.tensor, .dp_shard = mesh.context, .context = mesh.context},
          .exact = layout.exact,
          .micro_batch = layout.micro_batch,
          .head_rows = layout.head_rows,
          .type = layout.type};
}

void expect_exact(const Workload& work, Layout layout, int steps) {
  layout.expert_chunks = 1;
  SCOPED_TRACE(layout.describe());
  const Layout plain = one_data_rank(layout);
  const Trajectory actual = train_steps(work, layout, *make_cpu_backend(1), steps);
  const Trajectory expected = train_steps(work, plain, *make_cpu_backend(2), steps);
  EXPECT_EQ(actual.losses, expected.losses);
  EXPECT_EQ(actual.norms, expected.norms);
  EXPECT_EQ(actual.balance_losses, expected.balance_losses);
  EXPECT_TRUE(actual.weights == expected.weights);
  EXPECT_TRUE(actual.first_moment == expected.first_moment);
  EXPECT_GT(expected.norms.back(), 0);
}

void apply_update(Worker& worker, const Optimizer& optimizer, const GradientStats& gradients,
                  int64_t step, double lr) {
  start_update(worker, optimizer, gradients, step, lr);
  finish_update(worker);
}

}  // namespace grappe::test
