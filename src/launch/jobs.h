// Submits, queries and cancels a run's jobs, on Slurm or Kubernetes. If the scheduler refuses, the
// exception carries its own message.
#pragma once

#include "cluster/control/run_status.h"
#include "launch/job_record.h"
#include "observe/history.h"

namespace grappe {

// What submit() would send.
std::string submission_text(Submission submission);
// Rejects a run that is live, or still has a job.
JobRecord submit(Submission submission);

enum class JobState { unknown, gone, active };  // active: queued or running
JobState state_of(const JobRecord& record, const RunDirectory& directory);
void cancel(const JobRecord& record, const RunDirectory& directory);

struct SubmittedJob {
  std::string scheduler;
  std::string id;
  std::string role;  // "base", or "extra" for the nodes above the minimum
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SubmittedJob, scheduler, id, role)

std::vector<SubmittedJob> jobs_of(const RunDirectory& directory);
// Like confirm_status(). For a run that is not live, it also says whether its job is queued or has
// failed.
RunStatus status_with_jobs(const RunDirectory& directory, History* history = nullptr);

}  // namespace grappe
