// Checks a worker's kernels before it starts work, and decides whether a failure lies with the
// device, the machine or the software.
#pragma once

#include "runtime/worker.h"

namespace grappe {

// Runs each distinct kernel of the worker's programs once, which loads it, and checks those that
// have a fast path. It leaves garbage in the worker's memory. Returns the first mismatch, if any.
std::string try_each_kernel(const RankPlan& plan, const ExecutionResources& resources,
                            const Backend& backend);

// A collective: each worker passes what its self-test or try_each_kernel found, and all throw if
// any found an error. A device is blamed only if another passes the same check. If all fail alike,
// the fault is in the software.
void settle_startup_checks(Worker& worker, const WorkerEnvironment& environment,
                           const std::string& mismatch);

}  // namespace grappe
