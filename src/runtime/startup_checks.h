#pragma once

#include "runtime/worker.h"

namespace grappe {

// Runs each distinct kernel of the worker's programs once, which loads it, and checks those that
// have a fast path. It leaves anything in the worker's memory. Returns the first mismatch, if any.
std::string try_each_kernel(const RankPlan& plan, const ExecutionResources& resources,
                            const Backend& backend);

// All workers call it, with what their self-test or try_each_kernel found. It throws if any found
// something. A device is blamed only where another passes the same check: if all fail alike, the
// fault is in the software.
void settle_startup_checks(Worker& worker, const WorkerEnvironment& environment,
                           const std::string& mismatch);

}  // namespace grappe
