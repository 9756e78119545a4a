// Implements each stream as a queue of host functions.
#include "cuda/doubles/runtime.h"

#include <cstdio>
#include <deque>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "base/json.h"
#include "cuda/doubles/emulator.h"
#include "io/system.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

struct CUgraph_st {
  std::vector<std::function<bool()>> work;
};
struct CUgraphExec_st : CUgraph_st {};

namespace grappe::emulator {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Settings, count, sm_version, multiprocessors,
                                                memory_bytes, cudnn_version, fault, faulty_gpu,
                                                folder, reports_lost_peers, needs_eager_loading)

// A stream's work. Events that were recorded on the stream keep it alive.
struct WorkQueue {
  // Returns whether the queue reached `position`.
  bool run_until(uint64_t position) {
    for (; done < position; ++done, work.pop_front()) {
      if (runtime().is_stuck || !work.front()()) return false;
    }
    return true;
  }
  uint64_t end() const { return done + work.size(); }

  std::deque<std::function<bool()>> work;
  uint64_t done = 0;
};

}  // namespace grappe::emulator

struct CUstream_st {
  std::shared_ptr<grappe::emulator::WorkQueue> queue =
      std::make_shared<grappe::emulator::WorkQueue>();
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  bool is_reached() const { return !queue || queue->done >= position; }

  std::shared_ptr<grappe::emulator::WorkQueue> queue{};
  uint64_t position = 0;
  bool is_timed = false;
  bool was_asked_for = false;
};

namespace grappe::emulator {
namespace {

constexpr std::align_val_t kAlignment{256};
constexpr size_t kLaunchQueueSize = 1000;

enum class Memory { device, pinned, registered };

struct Block {
  size_t bytes;
  Memory kind;
};

struct Driver {
  std::recursive_mutex mutex;
  std::map<const char*, Block> blocks;
  std::set<cudaStream_t> streams;
  std::set<const void*> loaded_kernels;
  std::map<const void*, int> shared_bytes;  // that each kernel may have
  std::weak_ptr<void> runner;
  bool loads_eagerly = false;
  bool has_started = false;
};

Driver& driver() {
  static Driver the_driver;
  return the_driver;
}

bool lies_in(Memory kind, const void* address, size_t bytes) {
  const auto* begin = static_cast<const char*>(address);
  auto block = driver().blocks.upper_bound(begin);
  if (block == driver().blocks.begin()) return false;
  --block;
  return block->second.kind == kind && begin + bytes <= block->first + block->second.bytes;
}

bool is_pinned(const void* address, size_t bytes) {
  return lies_in(Memory::pinned, address, bytes) || lies_in(Memory::registered, address, bytes);
}

void run_all_streams() {
  for (cudaStream_t stream : driver().streams) stream->queue->run_until(stream->queue->end());
}

cudaError_t allocate(void** address, size_t bytes, Memory kind) {
  const auto lock = lock_gpu();
  *address = ::operator new(bytes, kAlignment);
  if (bytes < 1 << 24) std::memset(*address, 0xff, bytes);
  driver().blocks[static_cast<char*>(*address)] = {bytes, kind};
  ++runtime().allocations;
  return cudaSuccess;
}

cudaError_t release(void* address) {
  const auto lock = lock_gpu();
  run_all_streams();
  if (driver().blocks.erase(static_cast<char*>(address)) == 0) return cudaErrorInvalidValue;
  ::operator delete(address, kAlignment);
  return cudaSuccess;
}

// A host that polls must yield the cores, and the lock, to its peers.
cudaError_t not_ready(std::unique_lock<std::recursive_mutex>& lock) {
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  return cudaErrorNotReady;
}

}  // namespace

RuntimeState& runtime() {
  static RuntimeState state = [] {
    const std::string settings = environment("EMULATED_GPUS");
    return RuntimeState{settings.empty() ? Settings() : Json::parse(settings).get<Settings>()};
  }();
  return state;
}

std::unique_lock<std::recursive_mutex> lock_gpu() { return std::unique_lock(driver().mutex); }

void break_rule(const std::string& rule) {
  (void)std::fprintf(stderr, "a rule is broken: %s\n", rule.c_str());
  std::abort();
}

bool loads_eagerly() { return driver().loads_eagerly; }

bool is_device_memory(const void* begin, size_t bytes) {
  const auto lock = lock_gpu();
  return lies_in(Memory::device, begin, bytes);
}

cudaError_t enqueue_waiting(cudaStream_t stream, std::function<bool()> work) {
  const auto lock = lock_gpu();
  if (stream == nullptr)
    return cudaErrorInvalidResourceHandle;  // the default stream does not order Grappe's streams
  if (stream->capture) {
    stream->capture->work.push_back(std::move(work));
    return cudaSuccess;
  }
  WorkQueue& queue = *stream->queue;
  if (queue.work.size() >= kLaunchQueueSize && !queue.run_until(queue.done + 1))
    break_rule("the launch queue is full behind work that waits, so the host blocks for good");
  queue.work.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return enqueue_waiting(stream, [work = std::move(work)] {
    work();
    return true;
  });
}

std::shared_ptr<void> keep_streams_running() {
  const auto lock = lock_gpu();
  if (std::shared_ptr<void> runner = driver().runner.lock()) return runner;
  const auto runner = std::make_shared<std::jthread>([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
      const std::unique_lock running(driver().mutex, std::try_to_lock);
      if (running) run_all_streams();
    }
  });
  driver().runner = runner;
  return runner;
}

void load_kernel(const void* kernel) {
  const auto lock = lock_gpu();
  if (driver().loaded_kernels.insert(kernel).second && !driver().loads_eagerly &&
      runtime().running_collectives > 0)
    break_rule("a kernel is loaded beside a collective, and each may wait for the other");
}

cudaError_t enqueue_grid(const cudaLaunchConfig_t& config, const void* kernel,
                         std::function<void()> thread) {
  if (config.gridDim.x == 0 || config.gridDim.x > INT32_MAX || config.blockDim.x > 1024)
    return cudaErrorInvalidConfiguration;
  const auto lock = lock_gpu();
  if (config.dynamicSmemBytes > std::max<size_t>(47 << 10, driver().shared_bytes[kernel]))
    return cudaErrorInvalidValue;
  load_kernel(kernel);
  return enqueue(config.stream, [config, thread = std::move(thread)] { run_grid(config, thread); });
}

}  // namespace grappe::emulator

using grappe::emulator::driver;
using grappe::emulator::enqueue;
using grappe::emulator::enqueue_waiting;
using grappe::emulator::is_device_memory;
using grappe::emulator::is_pinned;
using grappe::emulator::lock_gpu;
using grappe::emulator::Memory;
using grappe::emulator::not_ready;
using grappe::emulator::runtime;

const char* cudaGetErrorString(cudaError_t /*error*/) { return "an error of the emulated runtime"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  if (runtime().device_count_result == cudaSuccess) *count = runtime().settings.count;
  return runtime().device_count_result;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const grappe::emulator::Settings& settings = runtime().settings;
  *properties = {};
  std::memcpy(properties->name, "Emulated", 8);
  properties->uuid.bytes[15] = static_cast<char>(device);
  properties->major = settings.sm_version / 10;
  properties->minor = settings.sm_version % 10;
  properties->multiProcessorCount = settings.multiprocessors;
  properties->totalGlobalMem = settings.memory_bytes;
  return cudaSuccess;
}

// The limits are those of NVIDIA's programming guide, less the kernels' 1 KB of static memory.
cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const auto lock = lock_gpu();
  const int sm_version = runtime().settings.sm_version;
  int most_kb = sm_version == 80 ? 163 : 99;
  if (sm_version == 90 || sm_version == 100) most_kb = 227;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > (most_kb - 1) << 10)
    return cudaErrorInvalidValue;
  driver().shared_bytes[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const auto lock = lock_gpu();
  if (device >= runtime().settings.count) return cudaErrorInvalidDevice;
  if (!std::exchange(driver().has_started, true))
    driver().loads_eagerly = grappe::environment("CUDA_MODULE_LOADING") == "EAGER";
  runtime().current_gpu = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const auto lock = lock_gpu();
  *device = runtime().current_gpu;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = runtime().settings.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return grappe::emulator::allocate(address, bytes, Memory::device);
}
cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return grappe::emulator::allocate(address, bytes, Memory::pinned);
}
cudaError_t cudaFree(void* address) { return grappe::emulator::release(address); }
cudaError_t cudaFreeHost(void* address) { return grappe::emulator::release(address); }

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  const auto lock = lock_gpu();
  if (runtime().has_fault("pinning")) return cudaErrorMemoryAllocation;
  driver().blocks[static_cast<char*>(address)] = {bytes, Memory::registered};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* address) {
  const auto lock = lock_gpu();
  return driver().blocks.erase(static_cast<char*>(address)) == 1 ? cudaSuccess
                                                                 : cudaErrorHostMemoryNotRegistered;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  if (!is_device_memory(address, bytes)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(address, value, bytes); });
}

// Pageable memory would make the real call block, so here it is an error.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto lock = lock_gpu();
  const bool is_upload = kind == cudaMemcpyHostToDevice;
  if (!is_pinned(is_upload ? from : to, bytes) || !is_device_memory(is_upload ? to : from, bytes))
    return cudaErrorInvalidValue;
  if (grappe::emulator::lies_in(Memory::registered, to, bytes))
    runtime().bytes_copied_to_pins += static_cast<int64_t>(bytes);
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/,
                                         int /*priority*/) {
  const auto lock = lock_gpu();
  driver().streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = lock_gpu();
  grappe::emulator::WorkQueue& queue = *stream->queue;
  queue.run_until(queue.end());
  queue = {.work = {}, .done = queue.end()};
  driver().streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  auto lock = lock_gpu();
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;
  if (runtime().is_stuck || !stream->queue->run_until(stream->queue->end())) return not_ready(lock);
  ++runtime().host_waits;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.is_timed = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = lock_gpu();
  if (stream->capture) return cudaErrorStreamCaptureUnsupported;  // it could not be queried
  enqueue(stream, [] {});                                         // it takes a queue position
  *event = {stream->queue, stream->queue->end(), event->is_timed};
  return cudaSuccess;
}

// Work runs only from the second query on: only a host that polls again is waiting for it.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  auto lock = lock_gpu();
  if (event->is_reached()) return cudaSuccess;
  if (!std::exchange(event->was_asked_for, true)) return cudaErrorNotReady;
  return event->queue->run_until(event->position) ? cudaSuccess : not_ready(lock);
}

// Each position in the queue counts as one millisecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto lock = lock_gpu();
  for (cudaEvent_t event : {start, end}) {
    if (!event->is_timed || !event->queue) return cudaErrorInvalidResourceHandle;
    if (!event->is_reached()) return cudaErrorNotReady;
  }
  *milliseconds = static_cast<float>(static_cast<int64_t>(end->position - start->position));
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = lock_gpu();
  if (!event->queue) return cudaSuccess;
  return enqueue_waiting(stream,
                         [point = *event] { return point.queue->run_until(point.position); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto lock = lock_gpu();
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = lock_gpu();
  *graph = stream->capture.release();
  return *graph != nullptr ? cudaSuccess : cudaErrorIllegalState;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto lock = lock_gpu();
  ++runtime().graph_launches;
  return enqueue(stream, [all = executable->work] {
    for (const auto& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
