// Tests the CUDA back end's host code on an emulated GPU: graph replay, tracing, copies, events,
// timeouts and snapshots.
#include <thread>

#include "backend/ops/op_test.h"
#include "cuda/doubles/emulator.h"
#include "cuda/emulated/emulated_gpu.h"
#include "support/snapshot_collector.h"
#include "train/snapshotter.h"

namespace grappe::test {
namespace {

class InOrder : public Backend {
 public:
  explicit InOrder(emulator::Order order) : order_(order) {}

  DeviceTraits traits() const override {
    DeviceTraits traits = cuda_->traits();
    traits.description += fmt::format(", in thread order {}", static_cast<int>(order_));
    return traits;
  }
  int64_t workspace_bytes(const Launch& launch) const override {
    return cuda_->workspace_bytes(launch);
  }
  std::unique_ptr<Device> open(int index) const override {
    emulator::set_order(order_);
    return cuda_->open(index);
  }

 private:
  emulator::Order order_;
  std::unique_ptr<Backend> cuda_ = emulated_backend();
};

using CudaHost = EmulatedGpu;

TEST_F(CudaHost, AStepAllocatesNothingWaitsOnceAndReplaysGraphs) {
  const Workload work{.model = tiny_model({{"num_hidden_layers", 1}}),
                      .seq_len = 3,
                      .batch = 2,
                      .optimizer = adamw()};
  on_each_rank(1, *emulated_backend(), [&](const WorkerEnvironment& environment) {
    Worker worker(work, {.type = DType::bf16}, environment);
    load_random_weights(worker, work);
    runtime() = {};
    Trajectory trajectory;
    for (int step = 1; step <= 3; ++step) {
      start_step(worker, work, step);
      finish_step(worker, work, step, trajectory);
    }
  });
  EXPECT_EQ(runtime().allocations, 0);
  EXPECT_EQ(runtime().algorithm_searches, 0);
  EXPECT_EQ(runtime().host_waits, 3);
  // Graphs replay from the second step on: one for each pass of each micro-batch, one for the
  // gradient norm and one for the update.
  EXPECT_EQ(runtime().graph_launches, 2 * 6);
}

TEST_F(CudaHost, ATraceHasEachKernelAndMakesNoFurtherWaitWithinTheStep) {
  const Workload work{.model = tiny_model({{"num_hidden_layers", 1}}),
                      .seq_len = 3,
                      .batch = 1,
                      .optimizer = adamw()};
  on_each_rank(1, *emulated_backend(), [&](const WorkerEnvironment& environment) {
    Worker worker(work, {.type = DType::bf16}, environment);
    load_random_weights(worker, work);
    worker.run_kernels_singly(true);
    runtime() = {};
    worker.begin_trace();
    Trajectory trajectory;
    start_step(worker, work, 1);
    finish_step(worker, work, 1, trajectory);
    EXPECT_EQ(runtime().host_waits, 1);
    EXPECT_EQ(std::ssize(worker.end_trace()),
              std::ranges::count_if(worker.plan().programs.at(ProgramKind::train).instructions,
                                    [](const Instruction& each) { return each.op.has_kernel(); }));
  });
}

// A micro-batch's positions and targets lie wherever the micro-batches before it end.
TEST_F(CudaHost, TheAlignmentOfIndicesChangesNoBit) {
  const std::unique_ptr<Device> device = emulated_backend()->open(0);
  std::vector<DeviceMemory> memory;
  const auto place = [&](const Matrix& x, int64_t offset = 0) {
    const std::vector<std::byte> bytes = x.encode();
    std::byte* at =
        memory.emplace_back(device->allocate(std::ssize(bytes) + offset)).get() + offset;
    device->upload(bytes, at);
    return Operand{at, x.type, x.rows, x.columns};
  };
  const auto run = [&](Launch launch) {
    launch.workspace = memory.emplace_back(device->allocate(1 << 22)).get();
    device->launch(launch);
    std::vector<std::byte> bytes(launch.outputs[0].bytes());
    device->download(launch.outputs[0].data, bytes);
    return bytes;
  };
  const Matrix indices = Matrix::of(std::vector<int32_t>{0, 1, 2, 3}, DType::i32);
  const auto results = [&](int64_t offset) {
    const Operand at = place(indices, offset);
    return std::pair(
        run({ops::DeltaRule{.heads = {1, 1, 8, 8}, .seq_len = 4, .masks_documents = true},
             {place(reference::normal(4, 24, DType::bf16, 1, 0)),
              place(reference::normal(4, 2, DType::f32, 0.5, 1)), at},
             {place(filled(4, 8, DType::bf16, 0)), place(filled(8, 8, DType::bf16, 0))}}),
        run({ops::SoftmaxStats{},
             {place(reference::normal(4, 4096, DType::f32, 1, 2)), at},
             {place(filled(1, int64_t{4} * kRowStatsFloats, DType::f32, 0))}}));
  };
  const auto aligned = results(0);
  const auto shifted = results(4);
  EXPECT_TRUE(shifted.first == aligned.first);
  EXPECT_TRUE(shifted.second == aligned.second);
}

TEST_F(CudaHost, CopiesLargerThanThePinnedBuffersArriveWhole) {
  const std::unique_ptr<Device> device = emulated_backend()->open(0);
  std::vector<uint64_t> words(4'500'000);
  for (size_t i = 0; i < words.size(); i += 1000) words[i] = i;
  const DeviceMemory memory = device->allocate(std::ssize(words) * 8);
  device->upload(std::as_bytes(std::span(words)), memory.get());
  device->synchronize();
  std::vector<uint64_t> back(words.size(), 1);
  device->download_idle(memory.get(), std::as_writable_bytes(std::span(back)));
  EXPECT_TRUE(back == words);
}

TEST_F(CudaHost, EventsOrderOneStreamAfterAnother) {
  const std::unique_ptr<Device> device = emulated_backend()->open(0);
  const std::unique_ptr<Stream> other = device->make_stream();
  const std::unique_ptr<Event> event = device->make_event();
  bool has_run = false;
  emulator::enqueue(dynamic_cast<cuda::CudaStream&>(*other).admit(), [&] { has_run = true; });
  other->record(*event);
  device->synchronize();
  EXPECT_FALSE(has_run);
  device->compute_stream().wait(*event);
  device->synchronize();
  EXPECT_TRUE(has_run);
}

TEST_F(CudaHost, AWaitEndsAtTheDeadlineOrAtAFailedCollective) {
  const cuda::HostWait wait = host_wait(std::chrono::milliseconds(20));
  const std::unique_ptr<Device> device = emulated_backend(wait)->open(0);
  runtime().is_stuck = true;
  EXPECT_THROW(device->synchronize(), PeerError);
  runtime().is_stuck = false;
  wait.watchlist->emplace_back([] { throw std::logic_error("the collective failed"); });
  EXPECT_THROW(device->synchronize(), std::logic_error);
}

// The double ends the process where a real launch would block.
TEST_F(CudaHost, BehindStuckWorkTheHostWaitsBeforeTheLaunchQueueFills) {
  const cuda::HostWait wait = host_wait();
  const std::unique_ptr<Device> device = emulated_backend(wait)->open(0);
  const DeviceMemory memory = device->allocate(4);
  const auto launch_many = [&] {
    for (int i = 0; i < 5000; ++i)
      device->launch({ops::Zero{}, {}, {{memory.get(), DType::f32, 1, 1}}});
  };
  launch_many();
  EXPECT_EQ(runtime().host_waits, 0);
  wait.watchlist->emplace_back([] { throw PeerError("the collective failed"); });
  runtime().is_stuck = true;
  EXPECT_THROW(launch_many(), PeerError);
}

TEST_F(CudaHost, GpusAreOfOneKindOnlyWithEqualMultiprocessorsAndLibraries) {
  const Workload work{.model = tiny_model({{"num_hidden_layers", 1}}), .evaluates = true};
  const auto kind_of = [&](const emulator::Settings& settings) {
    runtime().settings = settings;
    uint64_t kind = 0;
    on_each_rank(1, *emulated_backend(), [&](const WorkerEnvironment& environment) {
      kind = Worker(work, {}, environment).device_kind();
    });
    return kind;
  };
  const uint64_t usual = kind_of({});
  EXPECT_EQ(kind_of({}), usual);
  EXPECT_NE(kind_of({.sm_version = 100}), usual);
  EXPECT_NE(kind_of({.multiprocessors = 2}), usual);
  EXPECT_NE(kind_of({.cudnn_version = 92000}), usual);
}

// Delays each snapshot, so that an update that did not wait for the copy would overtake it.
struct SlowCollector : SnapshotCollector {
  void keep(const SnapshotPartId& name, const File& copy) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    SnapshotCollector::keep(name, copy);
  }
};

// The GPU is held while the snapshot starts and the next step is queued, so neither waits for the
// other's work.
TEST_F(CudaHost, ASnapshotLeavesByPinnedMemoryBesideTheNextStepAndHoldsItsOwnStep) {
  const Workload work{.model = tiny_model({{"num_hidden_layers", 1}}),
                      .seq_len = 3,
                      .batch = 1,
                      .optimizer = adamw()};
  const WorkerTask task{
      .plan = {.layout = {}, .memory = {}, .has_room_for_snapshot = true, .takes_snapshots = true}};
  const Tensors after_one_step = train_steps(work, {}, *emulated_backend(), 1).weights;
  for (const bool can_pin : {true, false}) {
    runtime() = {.settings = {.fault = can_pin ? "" : "pinning"}};
    SlowCollector collector;
    on_each_rank(1, *emulated_backend(), [&](const WorkerEnvironment& environment) {
      Worker worker(work, {}, environment);
      Snapshotter snapshotter(worker, task, collector);
      load_random_weights(worker, work);
      snapshotter.on_loaded();
      const auto commit = [&](int64_t step) {
        const GradientStats gradients = await_gradients(worker);
        snapshotter.commit([] {},
                           [&] {
                             start_update(worker, *adamw(), gradients, step, kOptimizer.lr);
                             return StepMetrics{.step = step};
                           });
      };
      start_step(worker, work, 1);
      commit(1);
      {
        const auto held = emulator::lock_gpu();
        snapshotter.take_snapshot(false);
        start_step(worker, work, 2);
        EXPECT_THAT(collector.copies, testing::IsEmpty());
      }
      commit(2);
      EXPECT_EQ(collector.copies.size(), 1);
    });
    EXPECT_TRUE(weights_in(collector.copies.at(1), work) == after_one_step);
    const int64_t state_bytes = 12 * work.model.parameter_count();
    EXPECT_EQ(runtime().bytes_copied_to_pins, can_pin ? state_bytes : 0);
  }
}

TEST_F(CudaHost, SaysWhyAGpuCannotBeUsed) {
  runtime().settings.cudnn_version = 91002;
  EXPECT_THAT(cuda::list_gpus().problem,
              testing::HasSubstr("cuDNN 9.10.2, and cuDNN 9.19.0 or later is needed"));
  runtime().settings = {.sm_version = 70};
  EXPECT_THAT(cuda::list_gpus().problem,
              testing::HasSubstr("is sm_70, and sm_80 or later is needed"));
  runtime().device_count_result = cudaErrorInsufficientDriver;
  EXPECT_THAT(cuda::list_gpus().problem, testing::HasSubstr("driver is missing, or too old"));
  EXPECT_EQ(cuda::list_gpus().count, 0);
}

}  // namespace

std::vector<OpTarget> op_targets() {
  return {{"EmulatedCuda", [] {
             std::vector<std::unique_ptr<Backend>> variants;
             for (const auto order : {emulator::Order::forward, emulator::Order::backward,
                                      emulator::Order::shuffled}) {
               variants.push_back(std::make_unique<InOrder>(order));
             }
             return variants;
           }}};
}

}  // namespace grappe::test
