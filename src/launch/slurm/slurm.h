#pragma once

#include "checkpoint/run_directory.h"
#include "launch/submission.h"

// Slurm's commands, and the scripts for them.

namespace grappe::slurm {

// Each job's script runs `grappe submit` again in a batch role, and that runs it on each node.
enum class Role { batch, node, extra_batch, extra_node };
Command command_for(const Submission& submission, Role role);

struct Script {
  Command options;  // also for sbatch's command line, since SBATCH_* variables beat a script's
  std::string text;
};
using Variables = std::map<std::string, std::string>;
// For a batch role. It sets the variables itself, since a job may not inherit any. Rejects a text
// that Slurm would not take as it is.
Script script(const Submission& submission, const RunConfig& config, Role role,
              const Variables& variables = {});
// A file in jobs/, for one of Slurm's patterns.
std::string log_pattern(const RunDirectory& directory, const char* name);

struct Job {
  std::string id;
  std::string cluster{};  // where that is not the one that is asked by default
};

// Throws what sbatch would object.
void try_script(const Script& script);
Job submit_script(const Script& script);

// "PENDING", "RUNNING" and so on; empty once it has ended; nothing where Slurm does not answer. Ids
// come round again, so the job must be that of the directory.
std::optional<std::string> job_state(const Job& job, const RunDirectory& directory);
// Not one that is being cancelled, or that Slurm is requeueing itself.
void requeue(const std::string& id, const RunDirectory& directory, const std::string& reason);
void cancel(const Job& job, const RunDirectory& directory);

}  // namespace grappe::slurm
