// `grappe submit`: hand a run to Slurm or Kubernetes.
#include <string>

#include "cli/command_line.h"
#include "cli/launch_options.h"
#include "cli/run_options.h"
#include "io/console.h"
#include "launch/jobs.h"
#include "launch/k8s/roles.h"
#include "launch/slurm/roles.h"
#include "launch/slurm/slurm.h"

namespace grappe::cli {
namespace {

struct SubmitArguments {
  LaunchArguments launch;
  bool prints = false;
  std::string role;  // set by the jobs and pods that `submit` creates
};

void add_submit_options(CLI::App& command, SubmitArguments& arguments) {
  add_scheduler_choice(command, "SCHEDULER", arguments.launch, "The scheduler to submit to");
  command.get_option("SCHEDULER")->required();
  command.add_flag("--print", arguments.prints, "Print what would be sent, and send nothing");
  command.add_option("--role", arguments.role)
      ->check(CLI::IsMember({"batch", "node", "extra-batch", "extra-node", "worker", "watcher"}))
      ->group("");
  add_text(command, "--relative-to", arguments.launch.submission.folder, "FOLDER", "");
  command.get_option("--relative-to")->group("");
  add_launch_options(command, arguments.launch);
  command.get_option("--nodes")->required();
}

ExitCode run_submit(const SubmitArguments& arguments) {
  const Submission submission = arguments.launch.to_submission();
  if (arguments.role == "watcher") return k8s::run_watcher_pod(submission);
  if (arguments.role == "worker") return static_cast<ExitCode>(k8s::run_worker_pod(submission));
  if (const std::string& role = arguments.role; !role.empty()) {
    const bool is_extra = role.starts_with("extra");
    if (role.ends_with("batch")) return slurm::run_batch(submission, is_extra);
    return slurm::run_node(submission, is_extra);
  }
  if (arguments.prints) {
    write_result(submission_text(submission));
    return ExitCode::done;
  }
  const JobRecord record = grappe::submit(submission);
  const RunConfig config = submission.load();
  if (record.scheduler == Scheduler::slurm) {
    note("submitted. Its logs go to {}; `grappe status` follows it",
         (slurm::local_folder(config) / "jobs").string());
  } else if (is_in_bucket(config.run.dir)) {
    note("submitted. `grappe status` follows it, and `kubectl logs job/{}-workers` has its logs",
         record.id);
  } else if (JobRecord::read(RunDirectory(config.run.dir))) {
    note("submitted. `grappe status` follows it, and `kubectl logs job/{}` has its logs",
         record.id);
  } else {
    note(
        "submitted. This machine does not have the volume, so follow it with `kubectl logs job/{}`",
        record.id);
  }
  write_result(record.id + "\n");
  return ExitCode::done;
}

}  // namespace

void add_submit(CommandLine& line) {
  line.add({.name = "submit",
            .summary = "Hand a run to Slurm or Kubernetes",
            .example = "slurm run.toml --nodes 2:8 --gpus 8 --time 4:00:00"},
           add_submit_options, run_submit);
}

}  // namespace grappe::cli
