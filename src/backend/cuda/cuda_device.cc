// Stages copies through pinned buffers, and captures runs of small kernels as CUDA graphs.
#include "backend/cuda/cuda_device.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernel_table.h"
#include "base/text.h"
#include "io/console.h"

namespace grappe::cuda {
namespace {

// A launch costs the host about 5 microseconds, in which a GPU moves about 10 MB.
bool launches_dominate(std::span<const Launch> launches) {
  int64_t bytes = 0;
  for (const Launch& launch : launches) {
    for (const Operand& x : launch.inputs) bytes += x.bytes();
    for (const Operand& x : launch.outputs) bytes += x.bytes();
  }
  return launches.size() >= 8 && bytes < 20'000'000 * std::ssize(launches);
}

// `to` is pinned.
void copy_to_host(CudaStream& stream, const std::byte* from, std::span<std::byte> to) {
  check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream.admit()),
        "copy from the GPU");
  stream.finish();
}

// Runs eagerly once, so that the libraries load what they need, and from then on as one CUDA graph.
class GraphRun {
 public:
  GraphRun(KernelRun eager, CudaStream& stream) : eager_(std::move(eager)), stream_(&stream) {}

  void operator()() {
    if (!std::exchange(has_run_, true)) return eager_();
    if (!executable_) capture();
    check(cudaGraphLaunch(executable_.get(), stream_->admit(kQueueEntries)), "launch a graph");
  }

 private:
  static constexpr int kQueueEntries = 8;  // a whole graph takes only a few entries

  void capture() {
    const auto graph = stream_->capture(eager_);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(), 0), "build a graph");
    executable_.reset(executable, Destroyer<cudaGraphExecDestroy>());
  }

  KernelRun eager_;
  CudaStream* stream_;
  bool has_run_ = false;
  std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>> executable_;
};

}  // namespace

void fail_to_launch(cudaError_t error) {
  const std::string message =
      fmt::format("CUDA could not launch a kernel: {}", cudaGetErrorString(error));
  // These errors are bugs in the launch itself. Any other comes from an earlier device fault.
  if (error == cudaErrorInvalidConfiguration || error == cudaErrorInvalidValue ||
      error == cudaErrorLaunchOutOfResources || error == cudaErrorNoKernelImageForDevice)
    throw std::runtime_error(message);
  throw DeviceError(message);
}

cudaStream_t Queue::acquire_stream(int launches) const { return stream.admit(launches); }

CudaDevice::Pinned::Pinned() {
  void* address = nullptr;
  check(cudaMallocHost(&address, kBytes), "pin host memory");
  memory.reset(address);
}

CudaDevice::CudaDevice(int index, const GpuKind& kind, std::string numerics, HostWait wait)
    : index_(index), kind_(kind), numerics_(std::move(numerics)), wait_(std::move(wait)) {}

DeviceMemory CudaDevice::allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  DeviceMemory memory(static_cast<std::byte*>(allocate_device_memory(bytes).release()),
                      Destroyer<cudaFree>());
  check(cudaMemsetAsync(memory.get(), 0, bytes, compute_.admit()), "clear memory");
  return memory;
}

DeviceMemory CudaDevice::allocate_on_host(int64_t bytes) {
  void* address = nullptr;
  const cudaError_t result = cudaMallocHost(&address, std::max<int64_t>(bytes, 1));
  // The device is not at fault.
  if (result == cudaErrorMemoryAllocation)
    fail("out of memory: the host cannot pin {} for offloaded state", format_bytes(bytes));
  check(result, "pin host memory");
  std::fill_n(static_cast<std::byte*>(address), bytes, std::byte{0});
  return {static_cast<std::byte*>(address), Destroyer<cudaFreeHost>()};
}

void CudaDevice::copy(const Launch& launch, Stream& stream) {
  const bool to_host = launch.op.as<ops::Copy>().to_host;
  check(cudaMemcpyAsync(launch.outputs[0].data, launch.inputs[0].data, launch.inputs[0].bytes(),
                        to_host ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice,
                        dynamic_cast<CudaStream&>(stream).admit()),
        "copy offloaded state");
}

void CudaDevice::upload(std::span<const std::byte> from, std::byte* to) {
  while (!from.empty()) {
    const size_t size = std::min(from.size(), Pinned::kBytes);
    if (uploads_in_flight_ + size > Pinned::kBytes) synchronize();
    std::byte* staged =
        uploads_.data() + std::exchange(uploads_in_flight_, uploads_in_flight_ + size);
    std::copy_n(from.data(), size, staged);
    check(cudaMemcpyAsync(to, staged, size, cudaMemcpyHostToDevice, compute_.admit()),
          "copy to the GPU");
    from = from.subspan(size);
    to += size;
  }
}

void CudaDevice::download_through(const Pinned& pinned, CudaStream& stream, const std::byte* from,
                                  std::span<std::byte> to) {
  size_t done = 0;
  do {
    const size_t size = std::min(to.size() - done, Pinned::kBytes);
    copy_to_host(stream, from + done, {pinned.data(), size});
    std::copy_n(pinned.data(), size, to.data() + done);
    done += size;
  } while (done < to.size());
}

void CudaDevice::download(const std::byte* from, std::span<std::byte> to) {
  download_through(downloads_, compute_, from, to);
  uploads_in_flight_ = 0;
}

void CudaDevice::download_idle(const std::byte* from, std::span<std::byte> to) {
  const std::scoped_lock lock(copy_mutex_);
  check(cudaSetDevice(index_), "select its GPU");
  copy_.wait(idle_);
  is_pinned(to) ? copy_to_host(copy_, from, to) : download_through(copies_, copy_, from, to);
}

void CudaDevice::await_idle() {
  const std::scoped_lock lock(copy_mutex_);
  check(cudaSetDevice(index_), "select its GPU");
  copy_.wait(idle_);
  copy_.finish();
}

bool CudaDevice::is_pinned(std::span<const std::byte> memory) const {
  const auto pin = pins_.lower_bound(memory.data());
  return pin != pins_.end() && memory.data() + memory.size() <= pin->first + pin->second;
}

HostPin CudaDevice::pin(std::span<std::byte> memory) {
  const cudaError_t result =
      cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault);
  if (result != cudaSuccess) {
    (void)cudaGetLastError();  // or a later call would report it
    note("warning: snapshots take a slower path, since the driver does not pin {}: {}",
         format_bytes(std::ssize(memory)), cudaGetErrorString(result));
    return nullptr;
  }
  const std::scoped_lock lock(copy_mutex_);
  pins_[memory.data()] = memory.size();
  return {memory.data(), [this](std::byte* address) {
            (void)cudaHostUnregister(address);
            const std::scoped_lock unpinning(copy_mutex_);
            pins_.erase(address);
          }};
}

void CudaDevice::synchronize() {
  compute_.finish();
  uploads_in_flight_ = 0;
}

void CudaDevice::dispatch(const Launch& launch, bool is_dry_run) {
  const Queue queue{
      .stream = compute_, .matmuls = matmuls_, .gpu = kind_, .is_dry_run = is_dry_run};
  const bool is_fused = launch.op.is_attention() && fused_attention_.run(launch, queue);
  if (!is_fused) find_kernel(launch.op).run(launch, queue);
  if (launch.op.is<ops::Attention>() && launch.op.as<ops::Attention>().has_sinks)
    row_kernel(launch, queue);
}

KernelRun CudaDevice::prepare(std::vector<Launch> launches) {
  for (const Launch& launch : launches) dispatch(launch, /*is_dry_run=*/true);
  const bool as_graph = launches_dominate(launches);
  KernelRun eager = Device::prepare(std::move(launches));
  return as_graph ? GraphRun(std::move(eager), compute_) : eager;
}

}  // namespace grappe::cuda
