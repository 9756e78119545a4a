// Derives a job's default resources and its grace period from the site's Slurm configuration.
#pragma once

#include "launch/submission.h"

namespace grappe::slurm {

// Slurm's default is often one core. So each GPU gets a proportional part of a node's cores and
// memory, and a whole node gets all its memory, unless the user or the partition says otherwise.
void add_default_resources(Submission& submission);

// The time from SIGTERM until Slurm kills a job of the partition, or nullopt if Slurm does not say.
std::optional<int64_t> seconds_until_kill(const std::string& partition);
void warn_of_short_grace(const Submission& submission);

}  // namespace grappe::slurm
