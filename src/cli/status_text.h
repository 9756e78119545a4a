// A run's status as `grappe status` prints it for people.
#pragma once

#include <span>
#include <string>

#include "launch/jobs.h"

namespace grappe::cli {

// Of more than `most_rows` machines or workers, it shows those that stand out.
std::string status_text(const RunStatus& status, std::span<const JobStatus> jobs,
                        const std::string& trends, size_t most_rows);

}  // namespace grappe::cli
