// The loop polls signals, the store and the workers, and ticks the agent ten times a second.
#include "cluster/supervisor/agent_loop.h"

#include <poll.h>

#include <csignal>
#include <thread>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "cluster/control/leader_files.h"
#include "cluster/control/outage_log.h"
#include "cluster/control/status.h"
#include "cluster/control/status_writer.h"
#include "cluster/supervisor/admission.h"
#include "cluster/supervisor/leader_probe.h"
#include "cluster/supervisor/liveness_file.h"
#include "config/settings_text.h"
#include "io/console.h"
#include "observe/mlflow_logger.h"

namespace grappe {
namespace {

constexpr int kTickMilliseconds = 100;

CoordinatorSettings settings_of(const ResolvedRun& run) {
  const RunConfig& config = run.config;
  std::vector<int64_t> phase_starts;
  phase_starts.reserve(run.later_phases.size());
  for (const ResolvedRun& phase : run.later_phases) phase_starts.push_back(phase.spec.phase_start);
  const ClusterSection& cluster = config.cluster;
  return {.steps = config.train.last_step(),
          .min_workers = cluster.min_workers,
          .max_workers = cluster.max_workers.value_or(0),
          .max_restarts = cluster.max_restarts,
          .timeout_s = cluster.timeout_s,
          .is_alone = cluster.store.endpoints.empty(),
          .phase_starts = phase_starts};
}

MlflowLogger mlflow_logger_of(const ResolvedRun& run) {
  return {run.config.observe.mlflow, [directory = run.directory, settings = run.settings] {
            // A copy of the directory has the same id, and must not replace the original's run.
            const uint64_t place = hash_of(canonical_location(directory.path()).native());
            return TrackedRun{
                .id = directory.description().id + "-" + to_hex(place),
                .name = (absolute_location(directory.path()) / "").parent_path().filename(),
                .metrics = directory.metrics_file(),
                .events = directory.events_file(),
                .settings = flat_settings(settings)};
          }};
}

class AgentLoop {
 public:
  AgentLoop(const MachineParts& parts, const Member& self)
      : parts_(parts),
        run_(parts.run),
        settings_(settings_of(run_)),
        files_(run_.directory),
        leader_probe_(parts.peers, self.address),
        agent_(self, settings_,
               {.store = parts.store,
                .worker_group = parts.worker_group,
                .leader_io = parts.leader_io}) {
    // An agent that is blocked on a mount must lose its lease, or all others would wait for it.
    parts.store.renew_only_while([hangs = parts.storage.hang_detector(), age = age_,
                                  last_tick_s = last_tick_s_, timeout_s = settings_.timeout_s] {
      return age.seconds() - *last_tick_s < timeout_s || !hangs();
    });
  }

  ExitCode run() {
    try {
      while (!agent_.outcome()) tick();
    } catch (const std::exception& error) {
      if (!has_quit_) interrupt_workers();
      const std::string save_message = has_quit_ ? "" : save_in_emergency().message;
      if (!save_message.empty()) note("warning: {}", save_message);
      if (settings_.is_alone) record_end({ExitCode::failed, error.what()});
      throw;
    }
    return conclude(*agent_.outcome());
  }

 private:
  void tick() {
    const Stopwatch lap;
    std::array watched = {pollfd{parts_.signals.descriptor(), POLLIN, 0},
                          pollfd{parts_.store.descriptor(), POLLIN, 0},
                          pollfd{parts_.worker_group.descriptor(), POLLIN, 0}};
    ::poll(watched.data(), watched.size(), kTickMilliseconds);
    *last_tick_s_ = age_.seconds();
    // Time in which this process was suspended or busy is not counted against its workers.
    const double seconds = std::min(lap.seconds(), 2e-3 * kTickMilliseconds);

    while (const int signal = parts_.signals.take_stop()) on_signal(signal);
    if (const int signal = parts_.worker_group.poll(agent_, seconds)) on_signal(signal);
    const std::vector<StoreUpdate> updates = parts_.store.take_updates();
    for (const StoreUpdate& update : updates) agent_.on_store_update(update);
    gather_problems();
    agent_.tick(age_.seconds());
    if (agent_.outcome()) return;
    liveness_file_.beat();
    const bool trains =
        agent_.view().directive && agent_.view().directive->phase == RunPhase::train;
    mlflow_.set_active(agent_.leader() != nullptr && trains);
    explain_idleness();
    is_status_stale_ |= !updates.empty() || since_status_.seconds() > kStatusSeconds;
    if (agent_.leader() == nullptr) {
      files_.stop_leading();
    } else if (since_leader_work_.seconds() > 0.5e-3 * kTickMilliseconds) {
      do_leader_work();
    }
  }

  // Waits until they have ended, or they could overwrite the snapshots that a last save reads.
  void interrupt_workers() {
    constexpr double kPauseSeconds = 0.02;
    parts_.worker_group.interrupt();
    while (!agent_.self().pids.empty()) {
      std::this_thread::sleep_for(std::chrono::duration<double>(kPauseSeconds));
      parts_.worker_group.poll(agent_, kPauseSeconds);
    }
  }

  void on_signal(int signal) {
    has_quit_ = signal == SIGINT && has_seen_sigint_;
    if (signal == SIGINT) has_seen_sigint_ = true;
    if (has_quit_) fail("quit at a second Ctrl-C: the steps since the last checkpoint are lost");
    if (agent_.self().leaving == Leaving::no) {
      note("stopping{}{}", agent_.self().pids.empty() ? "" : ": saving after this step",
           signal == SIGINT ? " (Ctrl-C again to quit without saving)" : "");
    }
    const std::optional<double> grace_s = parse_number(environment(kGraceVariable));
    agent_.on_signal(signal == SIGTERM && grace_s ? *grace_s : INFINITY);
  }

  void gather_problems() {
    if (leader_probe_.poll(agent_.view(), agent_.self().id)) agent_.on_leader_reached();
    Problems problems = parts_.storage.problems();
    problems.insert(parts_.worker_group.problems().begin(), parts_.worker_group.problems().end());
    if (!leader_probe_.cut_from().empty()) problems[Outage::network] = leader_probe_.reason();
    if (const std::string store = parts_.store.problem(); !store.empty())
      problems[Outage::store] = store;
    if (agent_.leader() != nullptr && !agent_.leader()->problem().empty())
      problems.emplace(Outage::logs, agent_.leader()->problem());
    // An outage keeps its first reason, so that each failed retry does not cause a write to the
    // store.
    for (auto& [outage, reason] : problems) {
      const auto known = agent_.self().problems.find(outage);
      const bool keeps_reason = outage != Outage::store && outage != Outage::logs;
      if (known != agent_.self().problems.end() && keeps_reason) reason = known->second;
    }
    is_status_stale_ |= problems != agent_.self().problems;
    agent_.on_problems(problems, leader_probe_.cut_from());
    parts_.dashboard.set_agent_state(agent_.leader() != nullptr, problems);
    for (const OutageLog::Change& change :
         own_outages_.update(std::array{std::pair(std::string(), problems)}))
      write_note(describe(change));
  }

  // Tells the user, once in each generation, why this machine is not training.
  void explain_idleness() {
    const std::optional<Directive>& directive = agent_.view().directive;
    const Member& self = agent_.self();
    if (!directive || directive->term != agent_.view().term || self.leaving != Leaving::no ||
        explained_generation_ == directive->generation)
      return;
    if (directive->phase == RunPhase::wait) {
      for (const std::string& cause : directive->causes) write_note(cause);
      note("{}, and the run waits for more machines: {}", what_is_saved(),
           directive->outcome.message);
    } else if (directive->phase != RunPhase::train) {
      return;
    } else if (self.pids.empty() && self.exit_reason.kind == ExitReason::Kind::none) {
      note("this machine stands by, as a spare or until the run takes it in");
    }
    explained_generation_ = directive->generation;
  }

  // Empty if the run directory is safe to access.
  std::string directory_problem() const { return parts_.storage.problems()[Outage::directory]; }

  int64_t saved_step() const {
    const int64_t known = std::max(parts_.worker_group.saved_step(),
                                   agent_.view().directive.value_or(Directive()).saved_step);
    try {
      if (directory_problem().empty() && run_.directory.exists())
        return run_.directory.checkpoints().newest_step();
      return known;
    } catch (const std::exception& error) {
      if (!is_storage_error(error)) throw;
      return known;
    }
  }

  std::string what_is_saved() const {
    if (saved_step() == 0) return "no step is saved";
    return fmt::format("step {} is saved in {}", saved_step(), run_.config.run.dir.string());
  }

  // Takes the owner's requests, and writes the events and the status.
  void do_leader_work() {
    since_leader_work_ = {};
    Leader& leader = *agent_.leader();
    const std::optional<Directive>& directive = agent_.view().directive;
    if (!directive || directive->term != leader.term()) return;
    if (directive->phase == RunPhase::train || directive->phase == RunPhase::wait) {
      for (const ControlFolder::Request& request : files_.take_requests()) {
        if (const std::string refusal = leader.request(request.request); !refusal.empty())
          files_.refuse(request, refusal);
      }
    }
    if (const double budget_w = directive->budget_w;
        budget_w >= 0 && budget_w != logged_budget_w_) {
      logged_budget_w_ = budget_w;
      files_.add_event("budget", {{"watts", budget_w > 0 ? Json(budget_w) : Json()}});
    }
    const bool has_progress = directive->last_loaded > 0 || directive->phase == RunPhase::wait;
    if (has_progress && is_status_stale_) {
      is_status_stale_ = false;
      post_status(agent_.view());
    }
  }

  void log_run_outages(const StoreView& view) {
    // This machine's record in the store is stale during a store outage, so use the local one.
    std::vector machines = {std::pair(agent_.self().host, agent_.self().problems)};
    for (const auto& [id, member] : view.members) {
      if (id != agent_.self().id && !member.problems.empty())
        machines.emplace_back(member.host, member.problems);
    }
    for (const OutageLog::Change& change : run_outages_.update(machines))
      files_.add_event(change.begins ? "outage" : "outage_end", change.details);
  }

  void post_status(const StoreView& view) {
    since_status_ = {};
    if (!parts_.leader_io.fence()) return;
    log_run_outages(view);
    PublishedStatus status = describe_run(view, agent_.leader()->assignment(), run_.config);
    status.run.total_tokens = run_.phase_of(settings_.steps).tokens_after(settings_.steps);
    if (!run_.config.phases.empty())
      status.run.phase = run_.phase_after(view.directive.value().start_step).spec.phase + 1;
    status.has_left = agent_.outcome().has_value();
    status.cluster = key_prefix_;
    status.run.outages = run_outages_.describe();
    for (const char* reason : {kStoreIsSilent, kStoreIsFull}) {
      if (parts_.store.problem().starts_with(reason)) status.run.reason = reason;
    }
    files_.post_status(*parts_.leader_io.fence(), std::move(status));
  }

  void post_last_status(const StoreView& view) {
    post_status(view);
    if (directory_problem().empty()) files_.await_written(settings_.timeout_s);
  }

  void record_end(const Outcome& outcome) {
    if (agent_.leader() == nullptr || !agent_.view().directive) return;
    StoreView view = agent_.view();
    log_run_outages(view);
    if (outcome.code == ExitCode::done || outcome.code == ExitCode::stopped) {
      files_.add_event(outcome.code == ExitCode::done ? "finish" : "stop",
                       {{"step", saved_step()}});
    } else {
      files_.add_event("failure", {{"reason", outcome.message}, {"ends_run", true}});
    }
    view.directive->phase = RunPhase::end;
    view.directive->outcome = outcome;
    post_last_status(view);
    finish_mlflow(outcome.code);
  }

  void finish_mlflow(ExitCode code) {
    mlflow_.finish(code, [&] { return parts_.signals.take_stop() != 0; });
  }

  EmergencyCheckpoint::Result save_in_emergency() {
    if (agent_.newest_held_step() <= saved_step()) return {};
    // Without the store, the agent's view of the other machines may be stale.
    if (agent_.goes_on_without() && parts_.store.problem().empty())
      return {EmergencyCheckpoint::Result::Kind::in_use};
    return emergency_checkpoint_.run(agent_.self(), agent_.lineage(), saved_step(),
                                     parts_.worker_group.peers());
  }

  // For a machine that leaves before the run has ended: saves its state, and corrects the outcome
  // if that fails. The exit code `stopped` always means that the state is saved.
  Outcome after_emergency_save(Outcome outcome) {
    const auto [kind, message] = save_in_emergency();
    using Kind = EmergencyCheckpoint::Result::Kind;
    if (kind == Kind::saved) return outcome;
    if (kind == Kind::in_use) {
      if (outcome.code != ExitCode::stopped || !agent_.has_asked_to_save()) return outcome;
      return {ExitCode::unfit,
              "this machine has left before its last step could be saved. The "
              "others go on with that step"};
    }
    const std::string save_message =
        kind == Kind::lost ? "the last steps are not saved: " + message : message;
    if (outcome.code == ExitCode::stopped) return {ExitCode::failed, save_message};
    note("warning: {}", save_message);
    return outcome;
  }

  ExitCode conclude(Outcome outcome) {
    const std::optional<Directive>& directive = agent_.view().directive;
    const bool run_ends = directive && directive->phase == RunPhase::end;
    if (outcome.code == ExitCode::done && directive->last_loaded == 0) {
      const TrainSection& train = run_.config.train;
      const char* keys = train.stop_at < train.steps ? "train.stop_at"
                                                     : "train.steps, train.epochs or train.tokens";
      note("{} is already at step {}. Raise {} to go on", run_.config.run.dir.string(),
           saved_step(), keys);
      if (agent_.leader() != nullptr) finish_mlflow(outcome.code);
      return outcome.code;
    }
    if (!run_ends) outcome = after_emergency_save(outcome);
    if (run_ends || settings_.is_alone) {
      record_end(outcome);
    } else if (agent_.leader() != nullptr && directive) {
      post_last_status(agent_.view());
    }
    if (outcome.code == ExitCode::bad_input && directive->has_trained) write_note(what_is_saved());
    if (outcome.code == ExitCode::bad_input) throw InputError(outcome.message);
    if (outcome.code == ExitCode::unfit)
      throw UnfitMachineError(fmt::format("{}. For now, {}", outcome.message, what_is_saved()));
    if (outcome.code == ExitCode::failed && agent_.self().leaving == Leaving::faulty)
      fail("{}. For now, {}", outcome.message, what_is_saved());
    if (outcome.code == ExitCode::failed) throw std::runtime_error(outcome.message);
    if (run_ends && directive->has_failed) note("before that: {}", join(directive->causes, "; "));
    if (outcome.code == ExitCode::done) {
      note("done: {}", what_is_saved());
    } else if (run_ends || settings_.is_alone) {
      note("stopped: {}. The same command resumes", what_is_saved());
    } else {
      note("{}, and {}. The same command joins it again", outcome.message, what_is_saved());
    }
    return outcome.code;
  }

  MachineParts parts_;
  const ResolvedRun& run_;
  CoordinatorSettings settings_;
  std::string key_prefix_ = key_prefix(run_.config);  // cached, since it accesses the mount
  LeaderFiles files_;
  LeaderProbe leader_probe_;
  Agent agent_;
  EmergencyCheckpoint emergency_checkpoint_{run_, parts_.leader_io, parts_.snapshot_store,
                                            parts_.peers, parts_.storage};
  MlflowLogger mlflow_ = mlflow_logger_of(run_);
  LivenessFile liveness_file_;
  OutageLog own_outages_;
  OutageLog run_outages_;  // of all machines, while this one leads
  Stopwatch age_;
  std::shared_ptr<std::atomic<double>> last_tick_s_ = std::make_shared<std::atomic<double>>(0);
  Stopwatch since_leader_work_;
  Stopwatch since_status_;
  bool is_status_stale_ = false;
  bool has_seen_sigint_ = false;
  bool has_quit_ = false;
  int64_t explained_generation_ = 0;
  double logged_budget_w_ = -1;
};

}  // namespace

ExitCode run_agent(const MachineParts& parts, const Member& self) {
  return AgentLoop(parts, self).run();
}

}  // namespace grappe
