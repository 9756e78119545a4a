// Tests the NCCL transport against the NCCL double, with a thread for each rank.

#include <atomic>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "comm/nccl/nccl_transport.h"
#include "cuda/emulated/emulated_gpu.h"
#include "runtime/shared_memory_rendezvous.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class EmulatedNccl : public EmulatedGpu {
 protected:
  EmulatedNccl() { runtime().settings = {.count = 8, .folder = folder_.path()}; }

  static void on_gpus(int workers, const RankBody& body) {
    SharedMemoryRendezvous rendezvous(1 << 20);
    const GpuInventory gpus = cuda::list_gpus();
    on_each_rank(workers, *make_cpu_backend(1), [&](const WorkerEnvironment& host) {
      const cuda::HostWait wait = host_wait();
      const auto backend = cuda::make_backend(gpus, wait);
      const auto nccl = [&] {
        const auto lock = emulator::lock_gpu();  // it sets environment variables
        return cuda::make_nccl_transport(rendezvous, wait);
      }();
      body({host.rank, *backend, host.host_transport, *nccl, host.stop_requested,
            host.exit_barrier});
    });
  }

  // A device that is in two process groups of both ranks, with a stream for each group.
  struct Pair {
    explicit Pair(const WorkerEnvironment& environment)
        : transport(environment.device_transport),
          device(environment.backend.open(0)),
          first(transport.connect({"first", {0, 1}, environment.rank})),
          second(transport.connect({"second", {0, 1}, environment.rank})) {}
    Pair(const Pair&) = delete;
    Pair& operator=(const Pair&) = delete;
    ~Pair() { transport.free_device(); }

    void sum(Communicator& group, int64_t count = 1) const {
      group.launch({ops::AllReduce{}, {}, {{memory.get(), DType::f32, 1, count}}},
                   &group == first.get() ? device->compute_stream() : *other_stream);
    }

    Transport& transport;
    std::unique_ptr<Device> device;
    DeviceMemory memory = device->allocate(16);
    std::unique_ptr<Stream> other_stream = device->make_stream();
    std::unique_ptr<Communicator> first;
    std::unique_ptr<Communicator> second;
  };

 private:
  TemporaryFolder folder_;
};

// An odd token count gives the tensor-parallel ranks unequal parts, which needs NCCL's group calls.
TEST_F(EmulatedNccl, MixedLayoutsTrainAsOnTheHost) {
  const Workload work{.model = tiny_model({{"tie_word_embeddings", true}}),
                      .seq_len = 5,
                      .batch = 6,
                      .optimizer = adamw(),
                      .masks_documents = true};
  for (const Layout& layout : {Layout{.mesh = {.tensor = 2, .dp_shard = 2, .pipeline = 2},
                              .shard = Shard::all,
                              .schedule = PipelineSchedule::zero_bubble},
                               Layout{.mesh = {.dp_shard = 3, .dp_replicate = 2},
                               .shard = Shard::optimizer,
                               .exact = true}}) {
    SCOPED_TRACE(layout.describe());
    const auto on_ranks = [&](const RankBody& body) { on_gpus(layout.workers(), body); };
    expect_alike(train_steps(work, layout, on_ranks, 2),
                 train_steps(work, layout, *make_cpu_backend(1), 2));
  }
}

TEST_F(EmulatedNccl, OffloadedNf4ShardsAreGatheredAsOnTheHost) {
  const Workload work{
      .model = tiny_model({{"hidden_size", 64}, {"intermediate_size", 64}, {"head_dim", 16}}),
      .seq_len = 3,
      .batch = 2,
      .optimizer = adamw(),
      .lora = LoraSpec{.rank = 2, .alpha = 4, .targets = {"v_proj"}, .base = BaseType::nf4}};
  const Layout layout{.mesh = {.dp_shard = 2}, .shard = Shard::all, .offload = Offload::all};
  const auto on_ranks = [&](const RankBody& body) { on_gpus(layout.workers(), body); };
  expect_alike(train_steps(work, layout, on_ranks, 2),
               train_steps(work, {}, *make_cpu_backend(1), 2));
}

TEST_F(EmulatedNccl, ALostPeerShowsAtTheWaitAndNeverInALaunch) {
  on_gpus(2, [](const WorkerEnvironment& environment) {
    const Pair pair(environment);
    environment.exit_barrier();
    if (environment.rank == 1) return;
    pair.sum(*pair.first);
    EXPECT_THAT([&] { pair.device->synchronize(); },
                ThrowsMessage<PeerError>(HasSubstr("system error")));
    EXPECT_NO_THROW(pair.sum(*pair.first));
    EXPECT_THROW(pair.device->synchronize(), PeerError);
  });
}

// Both groups are stuck, nothing reports it, and the host has queued as much work as it allows
// itself.
TEST_F(EmulatedNccl, AnotherThreadFreesAHostThatWaitsBehindStuckCollectives) {
  runtime().settings.reports_lost_peers = false;
  on_gpus(2, [](const WorkerEnvironment& environment) {
    const Pair pair(environment);
    environment.exit_barrier();
    if (environment.rank == 1) return;
    std::atomic<int> launched = 0;
    const std::jthread watchdog([&] {
      for (int before = 0; before < 100 || launched > before;) {
        before = launched;
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
      pair.transport.free_device();
    });
    pair.sum(*pair.second);
    const auto launch_many = [&] {
      for (; launched < 5000; ++launched) pair.sum(*pair.first);
      pair.device->synchronize();
    };
    EXPECT_THAT(launch_many, ThrowsMessage<PeerError>(HasSubstr("was aborted")));
  });
}

// The aborted rank's kernels send zeros, and NCCL tells the other nothing.
TEST_F(EmulatedNccl, NoRankTakesGradientsThatAnAbortedPeerHasSpoilt) {
  runtime().settings.reports_lost_peers = false;
  const Workload work{.model = tiny_model({{"num_hidden_layers", 1}}),
                      .seq_len = 3,
                      .batch = 2,
                      .optimizer = adamw()};
  const auto hold_gpus = [](bool are_held) {
    const auto lock = emulator::lock_gpu();
    runtime().is_stuck = are_held;
  };
  on_gpus(2, [&](const WorkerEnvironment& environment) {
    Worker worker(work, {.mesh = {.dp_replicate = 2}}, environment);
    load_random_weights(worker, work);
    environment.exit_barrier();
    hold_gpus(true);
    start_step(worker, work, 1);
    if (environment.rank == 1) worker.abort_transfers();
    environment.exit_barrier();
    hold_gpus(false);
    EXPECT_THROW(await_gradients(worker), PeerError);
  });
}

TEST_F(EmulatedNccl, TheDoubleRefusesUnequalCallsAndCrossedOrders) {
  for (const bool is_crossed : {false, true}) {
    on_gpus(2, [&](const WorkerEnvironment& environment) {
      const Pair pair(environment);
      if (is_crossed && environment.rank == 1) pair.sum(*pair.second);
      pair.sum(*pair.first, is_crossed ? 1 : 1 + environment.rank);
      if (is_crossed && environment.rank == 0) pair.sum(*pair.second);
      EXPECT_THAT([&] { pair.device->synchronize(); },
                  ThrowsMessage<std::runtime_error>(
                      HasSubstr(is_crossed ? "in different orders" : "do not match")));
      environment.exit_barrier();
    });
  }
}

TEST_F(EmulatedNccl, AllToAllTransposesTheBlocks) {
  on_gpus(3, [](const WorkerEnvironment& environment) { expect_all_to_all(environment, 3, 5); });
}

}  // namespace
}  // namespace grappe::test
