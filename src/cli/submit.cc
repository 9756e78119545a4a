#include "cli/commands.h"
#include "io/console.h"
#include "launch/jobs.h"
#include "launch/k8s/roles.h"
#include "launch/slurm/roles.h"

namespace grappe::cli {

ExitCode submit(const SubmitArguments& arguments) {
  const Submission& submission = arguments.submission;
  if (arguments.role == "watcher") return k8s::run_watcher_pod(submission);
  if (arguments.role == "worker") return static_cast<ExitCode>(k8s::run_worker_pod(submission));
  if (const std::string& role = arguments.role; !role.empty()) {
    return (role.ends_with("batch") ? slurm::run_batch : slurm::run_node)(
        submission, role.starts_with("extra"));
  }
  if (arguments.prints) {
    write_result(submission_text(submission));
    return ExitCode::done;
  }
  const JobRecord record = grappe::submit(submission);
  const Path directory = submission.load().run.dir;
  if (record.scheduler == Scheduler::slurm) {
    note("submitted. Its logs go to {}; `grappe status` follows it", (directory / "jobs").string());
  } else if (JobRecord::read(RunDirectory(directory))) {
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

}  // namespace grappe::cli
