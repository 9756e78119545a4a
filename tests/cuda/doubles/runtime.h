// A test double of the CUDA runtime. Work runs as late as the rules allow, when the host asks
// whether it is done. New memory holds garbage. A broken rule returns an error code, or ends the
// process where a real GPU would hang. A process has one GPU, whichever index it selects.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

namespace grappe::emulator {

// The real program takes its settings from $EMULATED_GPUS, a JSON object with these names.
struct Settings {
  int count = 1;
  int sm_version = 90;
  int multiprocessors = 1;
  int64_t memory_bytes = 80'000'000'000;
  int64_t cudnn_version = 91900;
  // The fault to inject:
  //   "attention"       cuDNN computes a last row wrongly
  //   "refusal"         cuDNN refuses backward passes
  //   "workspace"       cuDNN asks for a terabyte of workspace
  //   "matmul"          cuBLASLt drops the last term of sums of over 200 terms
  //   "multiprocessor"  the last multiprocessor computes wrongly
  //   "pinning"         the driver refuses to pin memory
  std::string fault{};
  int faulty_gpu = -1;  // -1 means all GPUs
  // The rendezvous folder of NCCL's ranks. A file "die2" there kills GPU 2's process inside its
  // next collective.
  std::string folder{};
  bool reports_lost_peers = true;    // as over a network; over NVLink, NCCL waits for ever
  bool needs_eager_loading = false;  // for any communicator
};

struct RuntimeState {
  Settings settings;
  cudaError_t device_count_result = cudaSuccess;
  bool is_stuck = false;  // streams never finish
  int current_gpu = 0;
  int running_collectives = 0;  // queued, and not done

  int64_t allocations = 0;
  int64_t host_waits = 0;
  int64_t graph_launches = 0;
  int64_t algorithm_searches = 0;
  int64_t fused_attentions = 0;
  int64_t bytes_copied_to_pins = 0;  // straight into memory that cudaHostRegister has pinned

  bool has_fault(std::string_view name) const {
    return settings.fault == name &&
           (settings.faulty_gpu < 0 || settings.faulty_gpu == current_gpu);
  }
};
RuntimeState& runtime();

// Every call into the doubles holds this lock, and so does the work that they queue.
std::unique_lock<std::recursive_mutex> lock_gpu();

[[noreturn]] void break_rule(const std::string& rule);

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
// Queues work that waits for other ranks. `work` is called until it returns true.
cudaError_t enqueue_waiting(cudaStream_t stream, std::function<bool()> work);
// While any such handle is held, streams also run without being polled, as peers need them to.
std::shared_ptr<void> keep_streams_running();
// Called at each launch. Unless loading is eager, a kernel's first launch waits for all running
// kernels.
void load_kernel(const void* kernel);

bool loads_eagerly();

bool is_device_memory(const void* begin, size_t bytes);

}  // namespace grappe::emulator
