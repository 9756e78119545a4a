#include "cluster/agent_loop.h"

#include <poll.h>

#include <csignal>

#include "base/console.h"
#include "base/text.h"
#include "cluster/control.h"
#include "cluster/heartbeat.h"
#include "cluster/status.h"
#include "cluster/status_writer.h"

namespace grappe {
namespace {

constexpr int kTickMilliseconds = 100;
constexpr double kStatusSeconds = 5;

Rules rules_of(const RunConfig& config) {
  const ClusterSection& cluster = config.cluster;
  return {config.train.last_step(), cluster.min_workers, cluster.max_workers.value_or(0),
          cluster.max_restarts, cluster.timeout_s};
}

class AgentLoop {
 public:
  AgentLoop(const TrainingRun& run, const HeldSignals& signals, const Member& self, Store& store,
            LocalCrew& crew, RunOffice& office)
      : run_(run),
        signals_(signals),
        store_(store),
        crew_(crew),
        office_(office),
        control_(run.directory),
        agent_(self, rules_of(run.config), {store, crew, office}) {}

  ExitCode run() {
    try {
      while (!agent_.outcome()) turn();
    } catch (const std::exception& error) {
      if (run_.config.cluster.store.endpoints.empty()) record_end({ExitCode::failed, error.what()});
      throw;
    }
    return conclude(*agent_.outcome());
  }

 private:
  void turn() {
    const Stopwatch lap;
    std::vector<pollfd> watched = {{signals_.descriptor(), POLLIN, 0},
                                   {store_.descriptor(), POLLIN, 0}};
    for (const int descriptor : crew_.descriptors()) watched.push_back({descriptor, POLLIN, 0});
    ::poll(watched.data(), watched.size(), kTickMilliseconds);
    // Time in which this process was suspended or busy is not counted against its workers.
    const double seconds = std::min(lap.seconds(), 2e-3 * kTickMilliseconds);

    while (const int signal = signals_.take_stop()) on_signal(signal);
    if (crew_.attend(agent_, seconds)) on_signal(SIGTERM);
    const std::vector<StoreNews> news = store_.take_news();
    for (const StoreNews& each : news) agent_.on_news(each);
    agent_.tick(age_.seconds());
    if (agent_.outcome()) return;
    heartbeat_.beat();
    tell_of_idling();
    is_status_stale_ |=
        !news.empty() ||
        std::exchange(was_store_silent_, store_.is_silent()) != store_.is_silent() ||
        since_status_.seconds() > kStatusSeconds;
    if (agent_.leader() != nullptr && since_duties_.seconds() > 0.5e-3 * kTickMilliseconds)
      do_duties();
  }

  void on_signal(int signal) {
    if (signal == SIGINT && std::exchange(was_interrupted_, true))
      fail("quit at a second Ctrl-C: the steps since the last checkpoint are lost");
    if (agent_.self().leaving == Leaving::no) {
      note("stopping{}{}", agent_.self().pids.empty() ? "" : ": saving after this step",
           signal == SIGINT ? " (Ctrl-C again to quit without saving)" : "");
    }
    agent_.on_signal();
  }

  void tell_of_idling() {
    const std::optional<Directive>& directive = agent_.view().directive;
    const Member& self = agent_.self();
    if (!directive || directive->term != agent_.view().term || self.leaving != Leaving::no ||
        told_generation_ == directive->generation)
      return;
    if (directive->phase == RunPhase::wait) {
      for (const std::string& cause : directive->causes) write_note(cause);
      note("{}, and the run waits for more machines: {}", what_is_saved(),
           directive->outcome.message);
    } else if (directive->phase != RunPhase::train) {
      return;
    } else if (self.pids.empty() && self.ending.kind == Ending::Kind::none) {
      note("this machine stands by, as a spare or until the run takes it in");
    }
    told_generation_ = directive->generation;
  }

  std::string what_is_saved() const {
    if (saved_step() == 0) return "no step is saved";
    return fmt::format("step {} is saved in {}", saved_step(), run_.config.run.dir.string());
  }

  void do_duties() {
    since_duties_ = {};
    const std::optional<Directive>& directive = agent_.view().directive;
    if (!directive || directive->term != agent_.leader()->term()) return;
    if (directive->phase == RunPhase::train || directive->phase == RunPhase::wait)
      control_.serve(
          [&](const OwnerRequest& request) { return agent_.leader()->request(request); });
    if (const double budget_w = directive->budget_w;
        budget_w >= 0 && std::exchange(told_budget_w_, budget_w) != budget_w)
      office_.log_last("budget", {{"watts", budget_w > 0 ? Json(budget_w) : Json()}});
    const bool has_news = directive->last_loaded > 0 || directive->phase == RunPhase::wait;
    if (has_news && std::exchange(is_status_stale_, false)) post_status(agent_.view());
  }

  // Best effort: a full disk, or a later leader, must not end this machine here.
  void post_status(const StoreView& view) {
    since_status_ = {};
    if (!office_.fence()) return;
    try {
      Json description = describe_run(view, agent_.leader()->roster(), run_.config);
      description["has_left"] = agent_.outcome().has_value();
      if (store_.is_silent()) description["reason"] = kStoreIsSilent;
      write_status(run_.directory, *office_.fence(), std::move(description));
    } catch (const std::exception&) {
      is_status_stale_ = true;
    }
  }

  int64_t saved_step() const { return run_.directory.checkpoints().newest_step(); }

  void record_end(const Outcome& outcome) {
    if (agent_.leader() == nullptr || !agent_.view().directive) return;
    if (outcome.code == ExitCode::done || outcome.code == ExitCode::stopped) {
      office_.log_last(outcome.code == ExitCode::done ? "finish" : "stop",
                       {{"step", saved_step()}});
    } else {
      office_.log_last("failure", {{"reason", outcome.message}, {"ends_run", true}});
    }
    StoreView view = agent_.view();
    view.directive->phase = RunPhase::end;
    view.directive->outcome = outcome;
    post_status(view);
  }

  ExitCode conclude(const Outcome& outcome) {
    const std::optional<Directive>& directive = agent_.view().directive;
    const bool run_ends = directive && directive->phase == RunPhase::end;
    if (outcome.code == ExitCode::done && directive->last_loaded == 0) {
      note("{} is already at step {}. Raise {} to go on", run_.config.run.dir.string(),
           saved_step(),
           run_.config.train.stop_at < run_.config.train.steps
               ? "train.stop_at"
               : "train.steps, train.epochs or train.tokens");
      return outcome.code;
    }
    if (run_ends || run_.config.cluster.store.endpoints.empty()) {
      record_end(outcome);
    } else if (agent_.leader() != nullptr && directive) {
      post_status(agent_.view());
    }
    if (outcome.code == ExitCode::bad_input) throw InputError(outcome.message);
    if (outcome.code == ExitCode::failed && agent_.self().leaving == Leaving::sick)
      fail("{}. For now, {}", outcome.message, what_is_saved());
    if (outcome.code == ExitCode::failed) throw std::runtime_error(outcome.message);
    if (run_ends && directive->has_failed) note("before that: {}", join(directive->causes, "; "));
    if (outcome.code == ExitCode::done) {
      note("done: {}", what_is_saved());
    } else if (run_ends) {
      note("stopped: {}. The same command resumes", what_is_saved());
    } else {
      note("{}, and {}. The same command joins it again", outcome.message, what_is_saved());
    }
    return outcome.code;
  }

  const TrainingRun& run_;
  const HeldSignals& signals_;
  Store& store_;
  LocalCrew& crew_;
  RunOffice& office_;
  ControlFolder control_;
  Agent agent_;
  Heartbeat heartbeat_;
  Stopwatch age_;
  Stopwatch since_duties_;
  Stopwatch since_status_;
  bool is_status_stale_ = false;
  bool was_store_silent_ = false;
  bool was_interrupted_ = false;
  int64_t told_generation_ = 0;
  double told_budget_w_ = -1;
};

}  // namespace

ExitCode run_agent(const TrainingRun& run, const HeldSignals& signals, const Member& self,
                   Store& store, LocalCrew& crew, RunOffice& office) {
  return AgentLoop(run, signals, self, store, crew, office).run();
}

}  // namespace grappe
