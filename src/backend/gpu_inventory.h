#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace grappe {

// What decides which kernels a GPU is given.
struct GpuKind {
  int sm_version = 0;        // 90 for sm_90
  int multiprocessors = 0;   // 0 where the GPU is only described
  int64_t memory_bytes = 0;  // in all
};

// The visible GPUs, or why there are none to use.
struct GpuInventory {
  int count = 0;
  std::string model{};
  int64_t free_bytes = 0;            // of the fullest
  std::string problem{};             // set where the count is 0
  std::vector<std::string> uuids{};  // as NVML spells them
  std::vector<GpuKind> kinds{};
  std::string libraries{};  // with their versions
};

}  // namespace grappe
