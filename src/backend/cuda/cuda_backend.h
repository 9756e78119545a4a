// Finds the machine's NVIDIA GPUs, and makes the back end that opens them.
#pragma once

#include <memory>

#include "backend/cuda/cuda_stream.h"
#include "backend/gpu_inventory.h"

namespace grappe::cuda {

// "cuDNN 9.19.0", from 91900.
std::string library_name(std::string_view name, int64_t version);

// Initializes CUDA in this process, after which no child forked from it can use CUDA.
GpuInventory list_gpus();

// Opening a device makes it the calling thread's current one.
std::unique_ptr<Backend> make_backend(const GpuInventory& gpus, HostWait wait);

}  // namespace grappe::cuda
