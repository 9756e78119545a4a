// Describes the GPUs of a machine in plain values that need no CUDA.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace grappe {

// The properties that decide which kernels a GPU runs.
struct GpuKind {
  int sm_version = 0;        // 90 for sm_90
  int multiprocessors = 0;   // 0 for a GPU that is planned for, but not present
  int64_t memory_bytes = 0;  // total, not free
};

// The visible GPUs, or why there are none to use.
struct GpuInventory {
  int count = 0;
  std::string model{};
  int64_t free_bytes = 0;            // on the GPU with the least free memory
  std::string problem{};             // set where the count is 0
  std::vector<std::string> uuids{};  // as NVML spells them
  std::vector<GpuKind> kinds{};
  std::string libraries{};  // with their versions
};

}  // namespace grappe
