// Declares the interface of libgrappe-cuda.so. The library is loaded at run time, so that the same
// `grappe` binary starts on machines without CUDA.
#pragma once

#include "backend/gpu_inventory.h"
#include "runtime/hardware.h"

namespace grappe {

struct GpuPlugin {
  std::string (*build)();  // must match the program's build, since C++ types cross over
  GpuInventory (*list_gpus)();
  WorkerSetup (*make_hardware)(const GpuInventory& gpus, int workers);
};

constexpr const char* kGpuPluginFile = "libgrappe-cuda.so";
constexpr const char* kGpuPluginSymbol = "grappe_gpu_plugin";

}  // namespace grappe
