// Builds the command that starts `grappe` on a Slurm node, with or without Apptainer.
#pragma once

#include "launch/submission.h"

namespace grappe::slurm {

// Returns this executable, or the one in the submission's Apptainer image. The container sees the
// run directory, the run's inputs and the caches at their usual paths.
Command trainer_program(const Submission& submission, const RunConfig& config);

}  // namespace grappe::slurm
