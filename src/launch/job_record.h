// Records which scheduler jobs belong to a run's last submission, and how they ended. The files are
// in jobs/ in the run directory.
#pragma once

#include "checkpoint/run_directory.h"
#include "launch/submission.h"

namespace grappe {

// The contents of jobs/jobs.json.
struct JobRecord {
  Scheduler scheduler = Scheduler::slurm;
  std::string id;          // Slurm's job id, or the name of the Kubernetes Job
  std::string extra_id{};  // the id of Slurm's array of extra one-node jobs
  std::string name_space{};
  std::string context{};  // kubectl's context, or the cluster in a Slurm federation
  int min_nodes = 1;
  int workers_per_machine = 1;
  std::string scalable_job{};  // the Job whose number of pods `resize` changes

  static std::optional<JobRecord> read(const RunDirectory& directory);
  void write(const RunDirectory& directory) const;
};

Location jobs_folder(const RunDirectory& directory);

// Clears the record of how the previous submission ended.
void begin_submission(const RunDirectory& directory);

// Why a job failed, for when the run itself recorded no reason. It is empty if there is none.
void set_job_failure(const RunDirectory& directory, const std::string& reason);
std::string job_failure(const RunDirectory& directory);

// Lets a job tell its owner's `grappe stop` from a signal sent by the scheduler.
void set_stopped_by_owner(const RunDirectory& directory);
bool is_stopped_by_owner(const RunDirectory& directory);

}  // namespace grappe
