// Lowers the power limits that GPUs enforce themselves, and restores them afterwards.
#pragma once

#include <map>

#include "health/sensors/sensors.h"

namespace grappe {

// Each original limit is first written to `folder`, so that if this process is killed, the next one
// restores it.
class GpuLimits {
 public:
  GpuLimits(Sensors& sensors, std::vector<std::string> uuids, Path folder);
  GpuLimits(const GpuLimits&) = delete;
  GpuLimits& operator=(const GpuLimits&) = delete;
  ~GpuLimits();

  // Sets the limit as near to `watts` as the GPU allows, and never above its original limit.
  void lower(size_t gpu, double watts);
  void restore(size_t gpu);

 private:
  Sensors& sensors_;
  std::vector<std::string> uuids_;
  Path folder_;
  std::map<size_t, double> originals_w_;
};

}  // namespace grappe
