// Turns CUDA's error codes into exceptions, and wraps NVIDIA's handles in owning pointers.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "base/error.h"

namespace grappe::cuda {

inline void check(cudaError_t result, std::string_view action) {
  if (result == cudaSuccess) return;
  const std::string message =
      fmt::format("CUDA could not {}: {}", action, cudaGetErrorString(result));
  if (result == cudaErrorMemoryAllocation) throw std::runtime_error(message);
  throw DeviceError(message);
}

// Owns one of NVIDIA's opaque pointers. Errors of kDestroy are dropped: nothing could be done.
template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    (void)kDestroy(handle);
  }
};
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using OwnedDeviceMemory = Owned<void*, cudaFree>;

inline OwnedDeviceMemory allocate_device_memory(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes));
  return OwnedDeviceMemory(memory);
}

}  // namespace grappe::cuda
