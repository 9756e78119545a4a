#pragma once

#include <map>

#include "health/sensors/sensors.h"

namespace grappe {

// Lowers GPUs' own power limits, and puts them back. Each is first noted in `folder`, so that where
// this process is killed, the next one puts it back.
class GpuLimits {
 public:
  GpuLimits(Sensors& sensors, std::vector<std::string> uuids, Path folder);
  GpuLimits(const GpuLimits&) = delete;
  GpuLimits& operator=(const GpuLimits&) = delete;
  ~GpuLimits();

  // As near as the GPU allows, and never above the limit that it had.
  void lower(size_t gpu, double watts);
  void restore(size_t gpu);

 private:
  Sensors& sensors_;
  std::vector<std::string> uuids_;
  Path folder_;
  std::map<size_t, double> originals_w_;
};

}  // namespace grappe
