// A run's status as `grappe status` prints it for people.
#pragma once

#include <span>
#include <string>

#include "launch/jobs.h"

namespace grappe::cli {

// If there are more than `max_rows` machines or workers, it shows only those that stand out.
std::string status_text(const RunStatus& status, const Json& evaluation,
                        std::span<const SubmittedJob> jobs, const std::string& trends,
                        size_t max_rows);

}  // namespace grappe::cli
