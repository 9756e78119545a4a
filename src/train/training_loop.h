#pragma once

#include "resolve/resolved_run.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// One worker's part in a generation: to the last step, or until a pause is wished for. It ends the
// process through the supervisor, or on an error through the environment. The assignment's state
// is closed once it is loaded.
void train(const ResolvedRun& run, WorkerTask task, const WorkerEnvironment& environment,
           AgentClient& agent, HealthReporter& reporter, TraceReporter& traces);

}  // namespace grappe
