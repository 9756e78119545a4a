// The training loop that every worker runs.
#pragma once

#include "resolve/resolved_run.h"
#include "runtime/worker.h"
#include "train/agent_client.h"
#include "train/worker_task.h"

namespace grappe {

// Runs one worker for one generation: to the last step, or until a pause is requested. It ends the
// process through the agent, or on an error through the environment. The task's state is closed
// once it is loaded.
void train(const ResolvedRun& run, WorkerTask task, InheritedMemory inherited,
           const WorkerEnvironment& environment, AgentClient& agent, HealthReporter& reporter,
           TraceReporter& traces);

}  // namespace grappe
