// Holds the tests that need a real GPU. scripts/gpu-check runs them with the op tests. With
// GRAPPE_TEST_DEVICE=cpu, the CPU stands in where it can.

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/ops/op_test.h"
#include "comm/nccl/nccl_transport.h"
#include "io/system.h"
#include "runtime/shared_memory_rendezvous.h"
#include "support/training.h"
#include "train/snapshot_buffer.h"

namespace grappe::test {
namespace {

bool is_on_cpu() { return environment("GRAPPE_TEST_DEVICE") == "cpu"; }

cuda::HostWait patient_wait() {
  return {std::make_shared<cuda::Watchlist>(), std::chrono::minutes(1)};
}

std::unique_ptr<Backend> real_backend(const cuda::HostWait& wait = patient_wait()) {
  if (is_on_cpu()) return make_cpu_backend(1);
  const GpuInventory gpus = cuda::list_gpus_with_nccl();
  if (gpus.count == 0) fail("there is no GPU to test: {}", gpus.problem);
  return cuda::make_backend(gpus, wait);
}

class RealGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (is_on_cpu()) GTEST_SKIP() << "this needs a GPU";
  }
};

// Two ranks cannot share a GPU, so this is a group of one.
TEST_F(RealGpu, NcclRunsEachCollectiveAndAborts) {
  const cuda::HostWait wait = patient_wait();
  const std::unique_ptr<Device> device = real_backend(wait)->open(0);
  SharedMemoryRendezvous rendezvous(1 << 16);
  const auto transport = cuda::make_nccl_transport(rendezvous, wait);
  const auto group = transport->connect({"alone", {0}, 0});
  const std::vector<int64_t> values = {1, -2, 3, INT64_MAX};
  const DeviceMemory memory = device->allocate(96);
  const auto place = [&](int64_t index) {
    return Operand{memory.get() + 32 * index, DType::i64, 2, 2};
  };
  device->upload(std::as_bytes(std::span(values)), memory.get());
  group->launch({ops::AllGather{}, {place(0)}, {place(1)}}, device->compute_stream());
  group->launch({ops::ReduceScatter{}, {place(1)}, {place(2)}}, device->compute_stream());
  group->launch({ops::AllReduce{}, {}, {place(2)}}, device->compute_stream());
  std::vector<int64_t> result(4);
  device->download(place(2).data, std::as_writable_bytes(std::span(result)));
  EXPECT_EQ(result, values);
  transport->free_device();
  EXPECT_THROW(device->synchronize(), PeerError);
}

// At startup, a worker compares each fused kernel with the unfused path. Without this test, the op
// tests could pass on the unfused path alone.
TEST_F(RealGpu, CudnnTakesQwensAttentionAndGetsItRight) {
  const Json sizes = {{"hidden_size", 896},
                      {"num_attention_heads", 14},
                      {"num_key_value_heads", 2},
                      {"head_dim", 64},
                      {"num_hidden_layers", 1}};
  on_each_rank(1, *real_backend(), [&](const WorkerEnvironment& environment) {
    for (const auto& [length, masks_documents, exact] : {std::tuple(1024, false, false),
                                                         {1024, true, false},
                                                         {1001, false, true},
                                                         {1001, true, true},
                                                         {4100, true, false}}) {
      SCOPED_TRACE(fmt::format("length {}, packed {}, exact {}", length, masks_documents, exact));
      const Workload work{.model = tiny_model(sizes),
                          .seq_len = length,
                          .batch = 4,
                          .optimizer = adamw(),
                          .masks_documents = masks_documents};
      try {
        Worker worker(work, {.exact = exact, .micro_batch = 4, .type = DType::bf16}, environment);
        for (const SlowPath& refusal : worker.device().refusals()) ADD_FAILURE() << refusal.cause;
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    }
  });
}

// Without pinning, snapshots and checkpoints would still be right, but several times slower.
TEST_F(RealGpu, TheDriverPinsTheMemoryOfASnapshot) {
  const std::unique_ptr<Device> device = real_backend()->open(0);
  SnapshotBuffer copy({});
  copy.pin(*device);
  EXPECT_TRUE(copy.is_pinned());
}

}  // namespace

std::vector<OpTarget> op_targets() {
  const auto twice = [] {
    std::vector<std::unique_ptr<Backend>> variants(2);
    for (auto& variant : variants) variant = real_backend();
    return variants;
  };
  return {{"Gpu", twice, false}};
}

}  // namespace grappe::test
