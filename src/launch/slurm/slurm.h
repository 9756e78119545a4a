// Writes batch scripts, and submits, queries, requeues and cancels Slurm jobs.
#pragma once

#include "checkpoint/run_directory.h"
#include "launch/submission.h"

namespace grappe::slurm {

// A job's script runs `grappe submit` again in a batch role, which runs it on each node in a node
// role.
enum class Role { batch, node, extra_batch, extra_node };
Command command_for(const Submission& submission, Role role);

struct Script {
  // Also passed on sbatch's command line, since SBATCH_* variables override a script's directives.
  Command options;
  std::string text;
};
using Variables = std::map<std::string, std::string>;
// Writes the script for a batch role. The script exports `variables` itself, since a job may
// inherit none. Throws InputError for text that Slurm would not take literally.
Script script(const Submission& submission, const RunConfig& config, Role role,
              const Variables& variables = {});
// The path of a log file in jobs/. `name` may contain Slurm's filename patterns, such as %j.
std::string log_pattern(const RunConfig& config, const char* name);
// Holds jobs/ with the logs, and control/ with a job's own files. It is the run directory, unless
// that is in a bucket: Slurm can write only to a file system.
Path local_folder(const RunConfig& config);

struct Job {
  std::string id;
  std::string cluster{};  // empty for the default cluster
};

// Runs `sbatch --test-only`, and throws if it refuses the script.
void try_script(const Script& script);
Job submit_script(const Script& script);

// Returns "PENDING", "RUNNING" and so on, "" once the job has ended, or nullopt if Slurm does not
// answer. Job ids are reused, so the job's name must also match the directory.
std::optional<std::string> job_state(const Job& job, const RunDirectory& directory);
// Does nothing if the job is being cancelled, or if Slurm is already requeueing it.
void requeue(const std::string& id, const RunDirectory& directory, const std::string& reason);
void cancel(const Job& job, const RunDirectory& directory);

}  // namespace grappe::slurm
