// The entry points that run inside a run's pods.
//
// A Job that acts on exit codes cannot replace a pod on a dead node, and backs off ever longer
// before it replaces any. So the workers' Job replaces every pod at once, and the pods decide when
// the run is over. They write its exit code to the volume. The run's own Job has one small watcher
// pod, which exits with that code.
#pragma once

#include "base/error.h"
#include "launch/submission.h"

namespace grappe::k8s {

// Environment variables: the submission's id, which prefixes its files in jobs/, and the pod's
// node.
constexpr const char* kSubmissionVariable = "GRAPPE_SUBMISSION";
constexpr const char* kNodeVariable = "GRAPPE_NODE";

// Runs `grappe train`, and copies its output to the volume. Returns 0 once the run is over.
int run_worker_pod(const Submission& submission);
// Prints the workers' output, and returns the run's exit code.
ExitCode run_watcher_pod(const Submission& submission);

}  // namespace grappe::k8s
