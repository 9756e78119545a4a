#pragma once

#include <functional>

#include "runtime/hardware.h"
#include "runtime/worker.h"

namespace grappe {

// For work that is simply done again if it fails. Forks one process for each rank, and waits for
// them. They inherit all that the caller has opened and checked, so the caller must have no other
// thread. When one fails, the others are ended and its error is thrown here.
void run_workers(const Hardware& hardware,
                 const std::function<void(const WorkerEnvironment&)>& work);

}  // namespace grappe
