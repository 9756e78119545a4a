#pragma once

#include "launch/job_record.h"
#include "observe/history.h"

// A run's jobs, under either scheduler. A scheduler's refusal is thrown in its own words.

namespace grappe {

// What submit() would send.
std::string submission_text(Submission submission);
// Rejects a run that is live, or still has a job.
JobRecord submit(Submission submission);

enum class JobState { unknown, gone, active };  // active: queued or running
JobState state_of(const JobRecord& record, const RunDirectory& directory);
void cancel(const JobRecord& record, const RunDirectory& directory);

// Adds "jobs". A run that is not live and has an active job is "queued".
Json status_with_jobs(const RunDirectory& directory, History* history = nullptr);

}  // namespace grappe
