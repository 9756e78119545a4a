// Warns the user of ops that run on a slow path on a GPU.
#pragma once

#include "observe/run_log.h"
#include "runtime/worker.h"

namespace grappe {

// Reports, on standard error and in the events, the slow paths that were planned and those that any
// worker's libraries have forced. All workers call it, and only rank 0 passes a log.
void report_slow_paths(Worker& worker, const Workload& work, const DeviceTraits& device,
                       RunLog* log);

}  // namespace grappe
