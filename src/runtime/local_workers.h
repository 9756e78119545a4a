// Runs a function on one forked worker for each rank of this machine, without fault tolerance.
#pragma once

#include <functional>

#include "runtime/hardware.h"
#include "runtime/worker.h"

namespace grappe {

// For work that can simply be repeated if it fails. Forks one process for each rank, and waits for
// them. They inherit all that the caller has opened and checked, so the caller must have no other
// thread. When one fails, the others are ended and its error is thrown here. `after_fork` may
// drop what only the workers need.
void run_workers(
    const WorkerSetup& hardware, const std::function<void(const WorkerEnvironment&)>& work,
    const std::function<void()>& after_fork = [] {});

}  // namespace grappe
