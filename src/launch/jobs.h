#pragma once

#include "cluster/control/run_status.h"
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

struct JobStatus {
  std::string scheduler;
  std::string id;
  std::string role;  // "base", or "extra" for the nodes above the minimum
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobStatus, scheduler, id, role)

std::vector<JobStatus> jobs_of(const RunDirectory& directory);
// The status of a run that is not live also says whether its job is queued, or has failed.
RunStatus status_with_jobs(const RunDirectory& directory, History* history = nullptr);

}  // namespace grappe
