#pragma once

#include "base/error.h"
#include "launch/submission.h"

// What runs inside the pods. A Job that reads exit codes cannot replace a pod on a dead node, and
// waits ever longer before it replaces any. So the workers' Job replaces every pod at once, and the
// pods decide when the run is over. They leave its exit code on the volume. The run's own Job has
// one small pod, which ends with that code.

namespace grappe::k8s {

// An id of the submission, with which its files in jobs/ begin; and the pod's node.
constexpr const char* kSubmissionVariable = "GRAPPE_SUBMISSION";
constexpr const char* kNodeVariable = "GRAPPE_NODE";

// `grappe train`, with its output also on the volume. It exits 0 once the run is over.
int run_worker_pod(const Submission& submission);
// Prints the workers' output, and returns the run's exit code.
ExitCode run_watcher_pod(const Submission& submission);

}  // namespace grappe::k8s
