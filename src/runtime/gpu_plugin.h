#pragma once

#include "backend/gpu_inventory.h"
#include "runtime/hardware.h"

namespace grappe {

// What libgrappe-cuda.so offers. It is opened at run time, so that one `grappe` starts anywhere.
struct GpuPlugin {
  std::string (*build)();  // C++ types cross over, so both must come from one build
  GpuInventory (*take_inventory)();
  Hardware (*make_hardware)(const GpuInventory& gpus, int workers);
};

constexpr const char* kGpuPluginFile = "libgrappe-cuda.so";
constexpr const char* kGpuPluginSymbol = "grappe_gpu_plugin";

}  // namespace grappe
