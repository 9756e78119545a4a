// Checks the versions of the driver, of cuDNN and of each GPU before it reports the GPUs as usable.
#include "backend/cuda/cuda_backend.h"

#include <cublasLt.h>

#include <algorithm>
#include <set>

#include "backend/cuda/cuda_device.h"
#include "backend/cuda/kernel_table.h"
#include "base/text.h"
#include "io/system.h"

namespace grappe::cuda {
namespace {

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe a GPU");
  return properties;
}

std::string cudnn_name(int64_t version) { return library_name("cuDNN", version); }

class CudaBackend : public Backend {
 public:
  CudaBackend(GpuInventory gpus, HostWait wait) : gpus_(std::move(gpus)), wait_(std::move(wait)) {}

  DeviceTraits traits() const override {
    DeviceTraits traits = gpu_traits(gpus_.model, gpus_.free_bytes,
                                     std::ranges::max(gpus_.kinds, {}, &GpuKind::multiprocessors));
    traits.libraries = gpus_.libraries;
    // They load the weights.
    traits.threads = std::clamp(usable_cores() / gpus_.count, traits.threads, 16);
    return traits;
  }

  int64_t workspace_bytes(const Launch& launch) const override {
    if (launch.op.is_attention()) return attention_workspace(AttentionShape::of(launch));
    const auto bytes_for = find_kernel(launch.op).workspace_bytes;
    return bytes_for == nullptr ? 0 : bytes_for(launch);
  }

  std::unique_ptr<Device> open(int index) const override {
    check(cudaSetDevice(index), fmt::format("open GPU {}", index));
    const GpuKind& kind = gpus_.kinds.at(index);
    // cuBLAS promises equal bits only for one version, architecture and count of multiprocessors.
    const std::string numerics =
        fmt::format("{}, sm_{}, {}, {}", properties_of(index).name, kind.sm_version,
                    count_of(kind.multiprocessors, "SM"), gpus_.libraries);
    return std::make_unique<CudaDevice>(index, kind, numerics, wait_);
  }

 private:
  // A machine's GPUs may differ.
  int64_t attention_workspace(const AttentionShape& shape) const {
    int64_t largest = 0;
    for (const GpuKind& kind : gpus_.kinds)
      largest = std::max(largest, plan_attention(shape, kind).workspace_bytes());
    return largest;
  }

  GpuInventory gpus_;
  HostWait wait_;
};

std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<uint8_t>(uuid.bytes[i]));
  }
  return text;
}

}  // namespace

std::string library_name(std::string_view name, int64_t version) {
  return fmt::format("{} {}.{}.{}", name, version / 10000, version / 100 % 100, version % 100);
}

GpuInventory list_gpus() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver) {
    return {.problem = fmt::format("the NVIDIA driver is missing, or too old for CUDA {}",
                                   CUDART_VERSION / 1000)};
  }
  if (result != cudaSuccess)
    return {.problem = fmt::format("the NVIDIA driver says: {}", cudaGetErrorString(result))};

  if (Cudnn::version() < kMinCudnnVersion) {
    return {.problem = fmt::format("the library that loads is {}, and {} or later is needed",
                                   cudnn_name(Cudnn::version()), cudnn_name(kMinCudnnVersion))};
  }

  GpuInventory gpus{
      .count = count,
      .free_bytes = INT64_MAX,
      .libraries = library_name("cuBLASLt", static_cast<int64_t>(cublasLtGetVersion())) + ", " +
                   cudnn_name(Cudnn::version())};
  std::set<std::string> models;
  cudaError_t opened = cudaSuccess;
  for (int index = 0; index < count; ++index) {
    const cudaDeviceProp properties = properties_of(index);
    if (properties.major < 8) {
      return {.problem = fmt::format("GPU {} ({}) is sm_{}{}, and sm_80 or later is needed; "
                                     "CUDA_VISIBLE_DEVICES can hide it",
                                     index, properties.name, properties.major, properties.minor)};
    }
    if (models.insert(properties.name).second)
      gpus.model += (index > 0 ? " and " : "") + std::string(properties.name);
    gpus.uuids.push_back(uuid_text(properties.uuid));
    gpus.kinds.push_back({.sm_version = 10 * properties.major + properties.minor,
                          .multiprocessors = properties.multiProcessorCount,
                          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem)});
    size_t free = 0;
    size_t total = 0;
    // A faulty GPU must not make the others unusable. Its worker will report it.
    opened = cudaSetDevice(index);
    if (opened == cudaSuccess) opened = cudaMemGetInfo(&free, &total);
    if (opened == cudaSuccess)
      gpus.free_bytes = std::min(gpus.free_bytes, static_cast<int64_t>(free));
  }
  if (gpus.free_bytes == INT64_MAX)
    return {.problem = fmt::format("no GPU opens: {}", cudaGetErrorString(opened))};
  return gpus;
}

std::unique_ptr<Backend> make_backend(const GpuInventory& gpus, HostWait wait) {
  return std::make_unique<CudaBackend>(gpus, std::move(wait));
}

}  // namespace grappe::cuda
