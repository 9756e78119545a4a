#pragma once

#include "launch/submission.h"

// What a job asks for and gets, by the site's own configuration.

namespace grappe::slurm {

// Slurm's default is often one core. So each GPU gets its share of a node's cores and memory, and a
// whole node all its memory, unless the user or the partition says otherwise.
void add_default_resources(Submission& submission);

// From SIGTERM until Slurm kills a job of that partition; nothing where it does not say.
std::optional<int64_t> seconds_until_kill(const std::string& partition);
void warn_of_short_grace(const Submission& submission);

}  // namespace grappe::slurm
