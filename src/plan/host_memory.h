// Adds up all the host memory that a plan takes on one machine.
#pragma once

#include "plan/choose_layout.h"

namespace grappe {

struct HostMemory {
  int64_t workers_bytes = 0;
  int64_t snapshots_bytes = 0;  // also those from which checkpoints are written
};

// For a machine with that many of the plan's workers.
HostMemory host_memory(const Plan& plan, const DeviceTraits& device, int workers, int machines);

}  // namespace grappe
