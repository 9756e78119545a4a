// Dispatches to slurm/ or k8s/. The run directory's JobRecord says which job belongs to the run.
#include "launch/jobs.h"

#include "base/text.h"
#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"
#include "config/run_file.h"
#include "launch/k8s/kubectl.h"
#include "launch/k8s/manifests.h"
#include "launch/slurm/resources.h"
#include "launch/slurm/slurm.h"
#include "resolve/resolved_run.h"

namespace grappe {

std::string submission_text(Submission submission) {
  const RunConfig config = submission.settle();
  if (submission.scheduler == Scheduler::k8s) return k8s::make_manifests(submission, config).text();
  slurm::add_default_resources(submission);
  std::string text = slurm::script(submission, config, slurm::Role::batch).text;
  if (submission.max_nodes == submission.min_nodes) return text;
  text += "\n# Once it runs, that job submits:\n#   ";
  text +=
      replaced(slurm::script(submission, config, slurm::Role::extra_batch).text, "\n", "\n#   ");
  return text.substr(0, text.rfind('#'));
}

JobRecord submit(Submission submission) {
  const RunConfig config = submission.settle();
  const RunDirectory directory(config.run.dir);
  const std::optional<JobRecord> before = JobRecord::read(directory);
  if (before && state_of(*before, directory) == JobState::active) {
    reject("{} still has the job {}. `grappe stop` ends it", directory.path().string(), before->id);
  }
  if (submission.scheduler == Scheduler::k8s) return k8s::submit(submission, config);

  slurm::add_default_resources(submission);
  // The job gets its own copy of the run file, since it may start or restart long after the user
  // has edited the original.
  Submission frozen = submission;
  frozen.file = slurm::local_folder(config) / "jobs" / Path(submission.file).filename();
  frozen.folder = config.folder;
  const slurm::Script script = slurm::script(frozen, config, slurm::Role::batch);
  require_program("sbatch", "Submit from one of the cluster's login nodes");
  if (submission.needs_own_store(config))
    require_program(
        "etcd", "The job starts its own: install it where all nodes find it, or name a --store");
  slurm::try_script(script);
  if (submission.max_nodes > submission.min_nodes)
    slurm::try_script(slurm::script(submission, config, slurm::Role::extra_batch));
  slurm::warn_of_short_grace(submission);
  RunResolver inputs(config);
  fetch_ahead(inputs);
  require_no_other_run(directory, "");
  {
    const File lock = directory.claim("");
    ControlFolder(directory).open();
    begin_submission(directory);
    make_folders(Path(frozen.file).parent_path());
    write_file_atomically(frozen.file, read_file(submission.file, kMaxRunFileBytes));
  }
  const slurm::Job job = slurm::submit_script(script);
  JobRecord record{.scheduler = Scheduler::slurm, .id = job.id, .context = job.cluster};
  // A job that started at once has already written its own record, which has more.
  const std::optional<JobRecord> now = JobRecord::read(directory);
  const bool is_recorded = now && now->id == record.id;
  if (is_recorded) record.extra_id = now->extra_id;
  if (!is_recorded || !job.cluster.empty()) record.write(directory);
  return record;
}

JobState state_of(const JobRecord& record, const RunDirectory& directory) {
  if (record.scheduler == Scheduler::k8s) return k8s::state_of(record);
  const std::optional<std::string> state = slurm::job_state({record.id, record.context}, directory);
  if (!state) return JobState::unknown;
  return state->empty() ? JobState::gone : JobState::active;
}

void cancel(const JobRecord& record, const RunDirectory& directory) {
  if (record.scheduler == Scheduler::k8s) return k8s::remove(record);
  for (const std::string& id : {record.id, record.extra_id})
    slurm::cancel({id, record.context}, directory);
}

std::vector<SubmittedJob> jobs_of(const RunDirectory& directory) {
  std::vector<SubmittedJob> jobs;
  const std::optional<JobRecord> record = JobRecord::read(directory);
  if (!record) return jobs;
  for (const auto& [id, role] : {std::pair(record->id, "base"), {record->extra_id, "extra"}}) {
    if (!id.empty())
      jobs.push_back(
          {.scheduler = std::string(name_of(record->scheduler)), .id = id, .role = role});
  }
  return jobs;
}

RunStatus status_with_jobs(const RunDirectory& directory, History* history) {
  RunStatus status = confirm_status(directory, history);
  const std::optional<JobRecord> record = JobRecord::read(directory);
  if (!record) return status;
  // Submitting claims the directory, so only an end that was written since then is this job's.
  const bool has_ended = (status.state == RunState::finished || status.state == RunState::failed) &&
                         is_status_of_claim(directory);
  const std::string failure = job_failure(directory);
  if (status.is_live() || has_ended) return status;
  if (!failure.empty()) {
    status.state = RunState::failed;
    status.reason = failure;
  } else if (!is_stopped_by_owner(directory) && state_of(*record, directory) == JobState::active) {
    status.state = RunState::queued;
    status.reason = "";
  }
  return status;
}

}  // namespace grappe
