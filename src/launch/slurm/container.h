#pragma once

#include "launch/submission.h"

namespace grappe::slurm {

// What runs `grappe` on a node: this program, or the one in the submission's Apptainer image. That
// sees the run directory, the run's inputs and the caches at their usual paths.
Command trainer_program(const Submission& submission, const RunConfig& config);

}  // namespace grappe::slurm
