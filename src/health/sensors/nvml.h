// Declares the few types and constants of NVML's binary interface that Grappe uses. The CUDA
// toolkit may lack NVML's header, and a build without the toolkit needs them too.
#pragma once

#include <cstdint>

namespace grappe::nvml {

using Result = int;
constexpr Result kSuccess = 0;
constexpr Result kFunctionNotFound = 13;
constexpr Result kGpuIsLost = 15;

using Handle = void*;  // of a GPU, or of a set of events
using Wide = unsigned long long;

constexpr int kDieTemperature = 0;
constexpr int kUncorrectedErrors = 1;
constexpr int kSinceDriverLoad = 0;

constexpr Wide kXidEvent = 0x8;
constexpr Wide kPowerThrottles = 0x4 | 0x80;
constexpr Wide kHeatThrottles = 0x20 | 0x40;
constexpr Wide kHardwareThrottle = 0x8;

struct Event {
  Handle device;
  Wide type;
  Wide data;
  unsigned gpu_instance;
  unsigned compute_instance;
};

}  // namespace grappe::nvml
