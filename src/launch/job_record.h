#pragma once

#include "checkpoint/run_directory.h"
#include "launch/submission.h"

namespace grappe {

// The scheduler's jobs of a run's last submission, in jobs/ of its directory.
struct JobRecord {
  Scheduler scheduler = Scheduler::slurm;
  std::string id;          // Slurm's number, or the name of the Job
  std::string extra_id{};  // of Slurm's array of one-node jobs
  std::string name_space{};
  std::string context{};  // kubectl's, or the cluster in a federation of Slurm's
  int min_nodes = 1;
  int workers_per_machine = 1;
  std::string scalable_job{};  // whose number of pods `resize` changes

  static std::optional<JobRecord> read(const RunDirectory& directory);
  void write(const RunDirectory& directory) const;
};

Path jobs_folder(const RunDirectory& directory);

// Forgets how the last one ended.
void begin_submission(const RunDirectory& directory);

// Of a job whose run has not said why it failed. Empty where there is none.
void set_job_failure(const RunDirectory& directory, const std::string& reason);
std::string job_failure(const RunDirectory& directory);

// So that a job can tell its owner's `stop` from the scheduler's signal.
void set_stopped_by_owner(const RunDirectory& directory);
bool is_stopped_by_owner(const RunDirectory& directory);

}  // namespace grappe
