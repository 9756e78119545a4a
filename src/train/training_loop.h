#pragma once

#include "train/assignment.h"
#include "train/supervisor.h"
#include "train/training_run.h"
#include "train/worker.h"

namespace grappe {

// One worker's part in a generation: to the last step, or until a pause is wished for. It ends the
// process through the supervisor, or on an error through the environment. The assignment's state
// is closed once it is loaded.
void train(const TrainingRun& run, Assignment assignment, const WorkerEnvironment& environment,
           Supervisor& supervisor, HealthDesk& desk, TraceDesk& traces);

}  // namespace grappe
