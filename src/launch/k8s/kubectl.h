// Creates, queries, scales and deletes a run's Kubernetes objects.
#pragma once

#include "launch/jobs.h"

namespace grappe::k8s {

// Writes the record to the run directory only if this machine has the volume mounted.
JobRecord submit(const Submission& submission, const RunConfig& config);
JobState state_of(const JobRecord& record);
// Deletes the run's Job. It owns the other objects, so they are deleted with it.
void remove(const JobRecord& record);
void scale(const JobRecord& record, int pods);

}  // namespace grappe::k8s
