// Implements run_batch(), the batch process of a Slurm job. It starts a task on each node with
// srun, follows the run, and requeues the job while work remains.
#include <algorithm>
#include <fstream>
#include <thread>

#include "base/stopwatch.h"
#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"
#include "cluster/coordinator/generation_decision.h"
#include "cluster/store/store.h"
#include "io/console.h"
#include "io/signals.h"
#include "io/system.h"
#include "launch/job_record.h"
#include "launch/slurm/roles.h"
#include "launch/slurm/stall_detector.h"

namespace grappe::slurm {
namespace {

// srun waits for a lost node until Slurm notices, which can take minutes.
constexpr double kAfterEndSeconds = 10;

class Batch {
 public:
  Batch(const Submission& submission, bool is_extra)
      : submission_(submission),
        is_extra_(is_extra),
        config_(submission.load()),
        directory_(config_.run.dir),
        first_step_(saved_step()) {}

  ExitCode run() {
    if (id_.empty()) reject("--role is for the jobs that `grappe submit` makes");
    if (is_stopped_by_owner(directory_)) return ExitCode::stopped;
    if (!is_extra_) open_base_job();
    const int code = watch_tasks();
    if (!is_extra_) close_base_job();
    const std::string reason = reason_to_requeue(code);
    if (!reason.empty()) requeue(id_, directory_, reason);
    const ExitCode result = job_exit_code(code);
    if (!is_extra_ && reason.empty() && result != ExitCode::done && result != ExitCode::stopped) {
      set_job_failure(directory_,
                      fmt::format("its job exited {}. {} say why", static_cast<int>(result),
                                  (local_folder(config_) / "jobs" / (id_ + "*.log")).string()));
    }
    return result;
  }

 private:
  int64_t saved_step() const { return directory_.checkpoints().newest_step(); }

  ExitCode job_exit_code(int tasks_code) const {
    if (has_finished_) return ExitCode::done;
    if (is_hopeless_) return ExitCode::bad_input;
    if (has_failed_ && tasks_code == kStopped) return ExitCode::failed;
    return as_exit_code(tasks_code);
  }

  void remove_job_folders() const {
    std::error_code ignored;
    for (const Path& entry : entries_of(folder_.parent_path())) {
      if (entry.filename().string().starts_with("job-"))
        std::filesystem::remove_all(entry, ignored);
    }
  }

  void open_base_job() {
    if (!directory_.exists()) directory_.claim("");
    ControlFolder(directory_).open();
    const std::optional<JobRecord> before = JobRecord::read(directory_);
    if (before) cancel({before->extra_id}, directory_);
    remove_job_folders();
    make_private_folder(folder_);
    const Variables variables = {
        {kFolderVariable, folder_},
        {kBaseJobVariable, id_},
        {kHostsVariable, run_command({"scontrol", "show", "hostnames"}).out.substr(0, 2000)}};
    srun_options_.environment.insert(variables.begin(), variables.end());
    if (submission_.max_nodes > submission_.min_nodes) {
      try {
        extra_id_ = submit_script(script(submission_, config_, Role::extra_batch, variables)).id;
      } catch (const std::exception& error) {
        note("warning: the run goes on without extra nodes. {}", error.what());
      }
    }
    const bool is_same_job = before && before->id == id_;
    const JobRecord record{.scheduler = Scheduler::slurm,
                           .id = id_,
                           .extra_id = extra_id_,
                           .context = is_same_job ? before->context : ""};
    record.write(directory_);
  }

  void close_base_job() {
    is_out_of_time_ |= std::filesystem::exists(folder_ / kOutOfTimeFile);
    remove_job_folders();
    try {
      cancel({extra_id_}, directory_);
    } catch (const std::exception& error) {
      note("warning: {}", error.what());  // extra jobs also end once the folder is gone
    }
  }

  int watch_tasks() {
    Command srun = {"srun",        "--no-kill",       "--kill-on-bad-exit=0",
                    "--wait=0",    "--cpu-bind=none", "--open-mode=append",
                    "--export=ALL"};
    // Each node writes its own log, or its output would be lost with the batch host.
    if (!is_extra_) srun.push_back("--output=" + log_pattern(config_, "%j-%N.log"));
    if (submission_.cpus) srun.push_back(fmt::format("--cpus-per-task={}", *submission_.cpus));
    ChildProcess tasks = start_command(
        srun + command_for(submission_, is_extra_ ? Role::extra_node : Role::node), srun_options_);
    for (Stopwatch since_check; !tasks.status();
         std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      bool should_stop = false;
      while (const int signal = signals_.take_stop()) {
        should_stop = true;
        is_out_of_time_ |= signal == SIGUSR1;
      }
      if (!is_extra_ && since_check.seconds() > 0.5) {
        since_check = {};
        if (overwrite(folder_ / kBatchHeartbeatFile, random_hex(4))) should_stop |= check_run();
      }
      // srun forwards SIGUSR1, whereas on SIGTERM it would kill the tasks.
      if (should_stop && !has_signalled_) {
        has_signalled_ = true;
        tasks.kill(SIGUSR1);
      }
      if (since_end_ && since_end_->seconds() > kAfterEndSeconds) return kStopped;
    }
    if (!is_extra_) check_run();
    return exit_code_of(*tasks.status());
  }

  // Updates what is known of the run. Returns true if it has just been found stalled.
  bool check_run() {
    const std::optional<RunStatus> found = try_read_status(directory_);
    if (!found) return false;
    const RunStatus& status = *found;
    has_been_live_ |= status.is_live() && status.state != RunState::starting;
    peak_machines_ = std::max(peak_machines_, std::ssize(status.machines));
    // A run also seems interrupted while its leader cannot write.
    const bool has_ended = !status.is_live() && status.state != RunState::interrupted;
    if (has_been_live_ && has_ended && !since_end_) since_end_.emplace();
    has_finished_ = has_been_live_ && status.state == RunState::finished;
    has_failed_ = has_been_live_ && status.state == RunState::failed;

    const std::string reason = stall_detector_.check(status, directory_);
    if (!stall_reason_.empty() || reason.empty()) return false;
    // A node that is lost never comes back into its job.
    const auto machines = std::ssize(status.machines);
    const bool has_lost_nodes = machines < std::min<int64_t>(peak_machines_, submission_.min_nodes);
    const bool lacks_store = reason == kStoreIsSilent || reason == kStoreIsFull;
    is_hopeless_ =
        !lacks_store && reason != kMachinesAreCutOff && machines == submission_.max_nodes;
    if (!lacks_store && !has_lost_nodes && !is_hopeless_) return false;
    if (is_hopeless_) note("error: all nodes are there, and the run cannot train: {}", reason);
    stall_reason_ = reason;
    return true;
  }

  // Empty if another start would only end the same way.
  std::string reason_to_requeue(int code) const {
    if (has_finished_ || has_failed_ || is_hopeless_ || code == 0 || code == kBadInput ||
        is_stopped_by_owner(directory_))
      return "";
    const bool has_progressed = saved_step() > first_step_;
    if (is_out_of_time_ && !has_progressed && !is_extra_) {
      note("error: the job's time ended before a step was saved. Raise --time, or lower --grace");
      return "";
    }
    if (is_out_of_time_) return "its time is nearly up";
    if (is_preempted()) return "it is preempted";
    if (is_extra_) return "";
    if (!stall_reason_.empty()) return "the run is stalled: " + stall_reason_;
    return has_progressed ? "the run is not finished" : "";
  }

  bool is_preempted() const {
    const std::string job = run_command({"scontrol", "show", "job", "--oneliner", id_}).out;
    return job.find(" PreemptTime=2") != std::string::npos;
  }

  const Submission& submission_;
  bool is_extra_;
  RunConfig config_;
  RunDirectory directory_;
  int64_t first_step_;
  HeldSignals signals_;
  // A bare id could stand for a whole array.
  std::string id_ =
      is_extra_ ? environment("SLURM_ARRAY_JOB_ID") + "_" + environment("SLURM_ARRAY_TASK_ID")
                : environment("SLURM_JOB_ID");
  std::string extra_id_;
  Path folder_ = local_folder(config_) / "control" / ("job-" + random_hex(4));  // base job only
  CommandOptions srun_options_;  // how srun is started; the tasks inherit its environment

  bool has_signalled_ = false;
  bool is_out_of_time_ = false;
  bool has_been_live_ = false;
  bool has_finished_ = false;
  bool has_failed_ = false;
  bool is_hopeless_ = false;  // the run cannot train even with all its nodes
  int64_t peak_machines_ = 0;
  std::string stall_reason_;
  StallDetector stall_detector_{config_.cluster.timeout_s};
  std::optional<Stopwatch> since_end_;
};

}  // namespace

bool overwrite(const Path& path, const std::string& text) {
  try {
    File file(path, File::Mode::update);
    file.write(text);
    file.flush();
    return true;
  } catch (const StorageFault&) {
    return false;
  }
}

ExitCode run_batch(const Submission& submission, bool is_extra) {
  return Batch(submission, is_extra).run();
}

}  // namespace grappe::slurm
