// Implements run_node(), the task on each node of a Slurm job. It runs `grappe train`, keeps the
// job's etcd up, and ends or requeues the job if the batch host is lost.
#include <fstream>
#include <thread>

#include "base/stopwatch.h"
#include "base/text.h"
#include "cluster/control/control_folder.h"
#include "cluster/control/status.h"
#include "cluster/supervisor/admission.h"
#include "cluster/supervisor/agent_loop.h"
#include "io/signals.h"
#include "io/system.h"
#include "launch/job_record.h"
#include "launch/slurm/container.h"
#include "launch/slurm/job_etcd.h"
#include "launch/slurm/resources.h"
#include "launch/slurm/roles.h"
#include "launch/slurm/stall_detector.h"

namespace grappe::slurm {
namespace {

constexpr std::chrono::milliseconds kNodeTick(20);
constexpr double kFormingSeconds = 180;
constexpr double kAskSlurmSeconds = 10;
constexpr double kBatchSilenceSeconds = 15;

int slurm_task_index() {
  return static_cast<int>(parse_integer(environment("SLURM_PROCID")).value_or(0));
}

class Node {
 public:
  Node(const Submission& submission, bool is_extra)
      : submission_(submission),
        config_(submission.load()),
        directory_(config_.run.dir),
        task_(is_extra ? -1 : slurm_task_index()) {}

  ExitCode run() {
    if (folder_.empty()) reject("--role is for the jobs that `grappe submit` makes");
    if (!is_in_base_job() && is_base_job_gone()) return ExitCode::done;
    Command train = trainer_program(submission_, config_) + Command{"train", submission_.file} +
                    submission_.train_options();
    CommandOptions options;
    if (const auto seconds = seconds_until_kill(environment("SLURM_JOB_PARTITION")))
      options.environment[kGraceVariable] = std::to_string(*seconds);
    can_write();  // creates the probe file, so that later probes need no new disk space
    if (submission_.needs_own_store(config_)) {
      const std::optional<std::vector<std::string>> settings = form_store();
      if (!settings) return ExitCode::stopped;
      train = train + set_options(*settings);
      options.environment[kStoreStartsVariable] = "1";
    }
    const int code = supervise(start_command(train, options));
    if (is_in_base_job()) {
      await_other_agents();
      if (!await_batch_heartbeat()) end_orphaned_job(code);
    }
    // A signal that comes before the agent handles signals kills it, which also counts as a stop.
    if (code == 128 + SIGTERM || code == 128 + SIGUSR1) return ExitCode::stopped;
    return as_exit_code(code);
  }

 private:
  bool is_in_base_job() const { return task_ >= 0; }

  // Returns the --set values for etcd's clients, or nullopt at a stop signal.
  std::optional<std::vector<std::string>> form_store() {
    store_.emplace(folder_, submission_.min_nodes, task_, config_.cluster);
    for (const Stopwatch waited; signals_.take_stop() == 0;
         std::this_thread::sleep_for(kNodeTick)) {
      if (auto settings = store_->form()) return settings;
      if (waited.seconds() > kFormingSeconds) fail("the job's first nodes have not started etcd");
    }
    return std::nullopt;
  }

  // True only if the job's folder was deleted, and not if the whole mount is missing.
  bool is_folder_removed() const {
    std::error_code error;
    return !std::filesystem::exists(folder_, error) && !error &&
           std::filesystem::exists(folder_.parent_path(), error);
  }

  bool can_write() const { return overwrite(folder_ / "probe", "\n"); }

  bool is_base_job_gone() const {
    return is_folder_removed() ||
           job_state({environment(kBaseJobVariable)}, directory_).value_or("RUNNING") != "RUNNING";
  }

  // Sleeps briefly, keeps etcd running, and reads the batch process's heartbeat. Returns a stop
  // signal that has come, or 0.
  int tick() {
    std::this_thread::sleep_for(kNodeTick);
    const int signal = signals_.take_stop();
    if (store_ && signal == SIGTERM) {
      store_->restart();
    } else if (store_) {
      store_->tend();
    }
    if (signal == SIGUSR1 && is_in_base_job()) std::ofstream(folder_ / kOutOfTimeFile).put('\n');
    if (is_in_base_job() && since_heartbeat_read_.seconds() > 0.25) {
      since_heartbeat_read_ = {};
      const std::string heartbeat = first_line(folder_ / kBatchHeartbeatFile);
      // While the storage fails or hangs, a missing heartbeat says nothing about the batch process.
      const bool storage_fails =
          since_heartbeat_.seconds() > 2 && !can_write() && !is_folder_removed();
      const bool is_outage = storage_fails || since_heartbeat_read_.seconds() > 2;
      if (heartbeat != heartbeat_ || is_outage) since_heartbeat_ = {};
      heartbeat_ = heartbeat;
    }
    return signal;
  }

  // With --no-kill, Slurm keeps a job that has lost its batch host, and would never end it. The run
  // goes on, and the remaining nodes must end the job themselves.
  bool is_orphaned() const { return since_heartbeat_.seconds() > kBatchSilenceSeconds; }

  // Waits for a new heartbeat. Returns false if the batch process is lost without having cleaned
  // up.
  bool await_batch_heartbeat() {
    for (const Stopwatch waited; since_heartbeat_.seconds() > waited.seconds(); tick()) {
      if (is_orphaned()) return is_folder_removed();
    }
    return true;
  }

  // Waits until the run ends or stalls. Then it requeues the job if work remains, or else cancels
  // it.
  void end_orphaned_job(int code) {
    RunStatus status = read_status(directory_);
    for (; status.is_live() && stall_detector_.check(status, directory_).empty() && !is_stalled_;
         status = read_status(directory_)) {
      for (int i = 0; i < 25; ++i) tick();
    }
    const std::string id = environment(kBaseJobVariable);
    const bool has_ended = status.state == RunState::finished || status.state == RunState::failed;
    if (code != kBadInput && !has_ended && !is_stopped_by_owner(directory_))
      return requeue(id, directory_, "it has lost its batch host, and the run is not finished");
    if (const auto record = JobRecord::read(directory_)) cancel({record->extra_id}, directory_);
    if (job_state({id}, directory_) == "RUNNING") cancel({id}, directory_);
  }

  // Forwards signals to the agent until it exits, and returns its exit code. Stops it if the job
  // cannot go on.
  int supervise(ChildProcess agent) {
    int64_t step = -1;
    for (Stopwatch since_check; !agent.status();) {
      if (const int signal = tick()) agent.kill(passed_on(signal));
      if (since_check.seconds() < kAskSlurmSeconds) continue;
      since_check = {};
      const std::optional<RunStatus> status = try_read_status(directory_);
      if (!status) continue;
      if (is_in_base_job()) {
        // With fewer than three nodes, etcd's only member is on the batch host, and is lost with
        // it.
        is_stalled_ |= is_orphaned() && store_ && submission_.min_nodes < 3;
        is_stalled_ |= is_orphaned() && !stall_detector_.check(*status, directory_).empty();
        if (is_stalled_) agent.kill(SIGTERM);
        continue;
      }
      // Slurm is asked only while the run stands still.
      const bool stands_still = status->step == step;
      step = status->step;
      if (stands_still && is_base_job_gone()) agent.kill(SIGTERM);
    }
    return exit_code_of(*agent.status());
  }

  // The store must outlive the agents, so its nodes wait here. Once the base job's agents have
  // left, the job ends and takes the store with it, so any other agents are stopped first.
  void await_other_agents() {
    std::error_code absent;
    std::filesystem::create_directory(folder_ / fmt::format("left-{}", task_), absent);
    const bool must_wait = store_ ? store_->is_member() : task_ == 0;
    if (!must_wait) return;
    const auto is_over = [&] {
      for (int i = 0; i < 5; ++i) tick();
      if (!can_write() && !is_folder_removed()) return false;
      const std::optional<RunStatus> status = try_read_status(directory_);
      return status && !status->is_live() && !directory_.is_claimed();
    };
    const auto have_all_left = [&] {
      return std::ranges::count_if(entries_of(folder_), [](const Path& entry) {
               return entry.filename().string().starts_with("left-");
             }) == submission_.min_nodes;
    };
    while (!have_all_left()) {
      if (is_over() || is_stalled_) return;
    }
    ControlFolder(directory_).ask({OwnerRequest::Kind::stop}, is_over);
  }

  const Submission& submission_;
  RunConfig config_;
  RunDirectory directory_;
  int task_;  // this node's index in the base job, or -1 in an extra job
  Path folder_ = environment(kFolderVariable);
  HeldSignals signals_;
  std::optional<JobEtcd> store_;

  std::string heartbeat_;
  Stopwatch since_heartbeat_;
  Stopwatch since_heartbeat_read_;
  StallDetector stall_detector_{config_.cluster.timeout_s};
  bool is_stalled_ = false;
};

}  // namespace

ExitCode run_node(const Submission& submission, bool is_extra) {
  return Node(submission, is_extra).run();
}

}  // namespace grappe::slurm
