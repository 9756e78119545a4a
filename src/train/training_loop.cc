// In each step the ranks vote, by one all-reduce, on whether to pause, save, snapshot or evaluate.
#include "train/training_loop.h"

#include <cmath>
#include <thread>

#include "base/stopwatch.h"
#include "comm/bandwidth.h"
#include "runtime/load_shards.h"
#include "train/checkpoint_saver.h"
#include "train/held_out.h"
#include "train/power_meter.h"
#include "train/scratch_memory.h"
#include "train/slow_path_report.h"
#include "train/snapshotter.h"
#include "train/step_guard.h"
#include "train/step_metrics.h"
#include "train/step_recorder.h"
#include "train/telemetry_exchange.h"
#include "train/tracer.h"
#include "train/votes.h"

namespace grappe {
namespace {

class TrainingLoop {
 public:
  TrainingLoop(const ResolvedRun& run, const WorkerTask& task, const WorkerEnvironment& environment,
               RankPlan plan, InheritedMemory inherited, AgentClient& agent,
               HealthReporter& reporter, TraceReporter& traces)
      : run_(run),
        config_(run.config),
        task_(task),
        environment_(environment),
        agent_(agent),
        reporter_(reporter),
        heartbeat_(*environment.heartbeat),
        shared_state_(share_state(plan, inherited)),
        scratch_(share_scratch(plan, inherited)),
        worker_(run.work, task.plan.layout, environment, std::move(plan), placed_regions()),
        snapshotter_(worker_, task, agent, shared_state_.get(), std::move(inherited.buffers)),
        saver_(run, task, worker_, environment, agent),
        reader_(run, worker_),
        guard_(run, worker_, environment, reader_, reporter),
        telemetry_exchange_(config_, task, worker_, environment, reporter),
        tracer_(config_.observe, worker_, heartbeat_, traces),
        meter_(*environment.telemetry),
        step_meter_(run, task.plan.layout.workers(),
                    peak_flops_of(environment.backend, task.plan.layout.type)),
        held_out_(run, worker_, environment),
        step_(task.step),
        saved_step_(task.saved_step),
        save_age_s_(task.since_save_s) {}

  Snapshotter& snapshotter() { return snapshotter_; }

  // Returns whether the run is finished.
  bool run(ShardSource state) {
    load(std::move(state));
    heartbeat_.waiting([&] { start(); });
    // The generation before may have ended in this step's checkpoint or evaluation.
    poll_storage(step_);
    const bool lacks_evaluation =
        is_rank_zero() && !heartbeat_.waiting([&] { return log()->has_event("eval", step_); });
    Votes votes = vote(step_, lacks_evaluation && !lacks_margins_);
    while (between_steps(votes)) {
      if (votes.trace + votes.timeline > 0) tracer_.begin(votes.trace > 0);
      votes = take_step();
      tracer_.end(step_);
    }

    const bool is_last = step_ == config_.train.last_step();
    saver_.finish();
    // A just-in-time snapshot can be saved later.
    if (saved_step_ == step_ && (is_last || !task_.plan.has_room_for_snapshot))
      await_storage([&] { return try_last_save(); });
    await_logs();
    const bool is_finished = is_last && saver_.saved_step() == step_;
    worker_.synchronize();
    // A just-in-time snapshot aborts transfers, so all ranks must be done first.
    heartbeat_.waiting(environment_.exit_barrier);
    if (!is_finished) snapshotter_.interrupt([] {});
    return is_finished;
  }

 private:
  std::unique_ptr<SharedState> share_state(const RankPlan& plan, InheritedMemory& inherited) {
    // DPO may have to run the reference model in the state's place first.
    if (run_.work.dpo_beta && inherited.has_state) inherited.state.reset();
    const Layout& layout = task_.plan.layout;
    std::unique_ptr<SharedState> state = heartbeat_.waiting([&] {
      return SharedState::make(plan, layout, environment_.rank, environment_.backend.traits(),
                               std::move(inherited.state), inherited.has_state);
    });
    const int parts = layout.workers() / layout.mesh.dp_replicate;
    if (state) agent_.share_state(state->file(), environment_.rank % parts, parts);
    return state;
  }

  std::unique_ptr<ScratchMemory> share_scratch(const RankPlan& plan, InheritedMemory& inherited) {
    std::unique_ptr<ScratchMemory> scratch = heartbeat_.waiting([&] {
      return ScratchMemory::make(plan, environment_.backend.traits(), std::move(inherited.scratch));
    });
    if (scratch) agent_.share_scratch(scratch->file());
    return scratch;
  }

  std::map<Region, std::byte*> placed_regions() const {
    std::map<Region, std::byte*> regions;
    if (shared_state_) regions = shared_state_->regions();
    if (scratch_) regions.insert(scratch_->regions().begin(), scratch_->regions().end());
    return regions;
  }

  bool is_rank_zero() const { return worker_.rank() == 0; }

  RunLog* log() { return is_rank_zero() ? &recorder_->log() : nullptr; }

  template <class Work>
  void on_host(StepTrace::Activity::Kind kind, const Work& work) {
    heartbeat_.waiting(
        [&] { traced(worker_.trace(), {kind}, worker_.device().compute_stream(), work); });
  }

  // Retries with backoff between steps, where waiting is not a failure. All ranks continue once it
  // has succeeded on each, or when a machine is to stop and can take a just-in-time snapshot.
  void await_storage(const std::function<bool()>& succeeds) {
    for (int failures = 1; worker_.anyone(!heartbeat_.waiting(succeeds)); ++failures) {
      if (task_.plan.has_room_for_snapshot && worker_.anyone(environment_.stop_requested())) return;
      const std::chrono::duration<double> pause(
          backoff_seconds(failures, config_.cluster.timeout_s));
      heartbeat_.waiting([&] { std::this_thread::sleep_for(pause); });
    }
  }

  bool try_last_save() {
    if (saver_.saved_step() != step_) saver_.start(step_, std::nullopt, false, log());
    saver_.finish();
    return saver_.saved_step() == step_;
  }

  void await_logs() {
    await_storage([&] { return !is_rank_zero() || recorder_->flush(step_); });
  }

  // NFS cannot prune a checkpoint that is open, so this takes the state and drops it.
  void load(ShardSource state) {
    bool holds_initial_weights = false;
    const auto load_initial_weights = [&] {
      worker_.load_state(*run_.initial_weights);
      holds_initial_weights = true;
    };
    const auto must_end = [&] {
      return environment_.stop_requested() || agent_.request() != PauseRequest::none;
    };
    lacks_margins_ = run_.work.dpo_beta && !reader_.prepare_pairs(load_initial_weights, must_end);
    heartbeat_.waiting([&] {
      if (state.count > 0) {
        load_shards(worker_, state, *run_.initial_weights,
                    shared_state_ && shared_state_->has_state());
      } else if (!holds_initial_weights) {
        load_initial_weights();
      }
    });
    state = {};
  }

  void start() {
    reader_.read(step_ + 1);
    worker_.anyone(false);  // a barrier: nobody needs the source after it
    snapshotter_.on_loaded();
    const double bytes_per_s = measure_network();
    if (is_rank_zero()) {
      auto [log, last_line] = resume_log(run_, run_.directory, task_);
      if (task_.shares_directory) log.sync_metrics();
      agent_.on_loaded(log, last_line);
      if (bytes_per_s > 0)
        reporter_.report_network(log, environment_.device_transport.describe(), bytes_per_s);
      held_out_.read_best_loss();
      recorder_.emplace(std::move(log), task_.shares_directory, config_.train.last_step(),
                        heartbeat_, agent_);
    }
    report_slow_paths(worker_, run_.work, environment_.backend.traits(), log());
    guard_.start(step_, log());
  }

  // Sends fewer bytes for a small model, so that its recovery stays fast.
  double measure_network() {
    const Group widest = worker_.communicator(Group::step) != nullptr ? Group::step : Group::diloco;
    Communicator* communicator = worker_.communicator(widest);
    if (communicator == nullptr) return 0;
    const int members = span_of(worker_.layout().mesh, widest);
    const bool is_gpu = environment_.backend.traits().memory_bytes > 0;
    const int64_t bytes = std::clamp<int64_t>(task_.plan.memory.state_bytes / 8, 1 << 20,
                                              is_gpu ? 128 << 20 : 8 << 20);
    return measure_bandwidth(worker_.device(), *communicator, members, bytes);
  }

  // Changes no state.
  StepGuard::StepDecision compute_gradients(int64_t step, StepTimes& times) {
    const TargetCounts targets = reader_.count_targets();
    counts_ = targets;
    const double busy_before_s = worker_.duty_cycler().busy_s();
    start_gradients(worker_, reader_.last(), reader_.sequences(), targets.of_replica);
    const Stopwatch reading;
    on_host(StepTrace::Activity::Kind::reading,
            [&] { reader_.read(step + 1); });  // while the device works
    times.data_s = reading.seconds();
    const GradientStats gradients = await_gradients(worker_);
    times.gradient_s = worker_.duty_cycler().busy_s() - busy_before_s;
    StepGuard::StepDecision decision = guard_.review(step, gradients, targets);
    if (decision.action == StepPolicy::stop) stop_on_anomaly(decision);
    return decision;
  }

  StepMetrics metrics_of(int64_t step, const StepGuard::StepDecision& decision, const Votes& votes,
                         double seconds) const {
    const bool has_watts = votes.meters == worker_.layout().workers();
    return step_meter_.metrics_of(
        {.step = step,
         .gradients = decision.gradients,
         .counts = counts_,
         .loss = guard_.loss_of(decision.gradients),
         .is_skipped = decision.action == StepPolicy::skip,
         .seconds = seconds,
         .watts = has_watts ? static_cast<double>(votes.milliwatts) * 1e-3 : NAN});
  }

  Votes take_step() {
    const Stopwatch stopwatch;
    if (is_rank_zero()) recorder_->begin_step();
    const int64_t step = step_ + 1;
    heartbeat_.step = step;
    DutyCycler& duty_cycler = worker_.duty_cycler();
    const double rest_before_s = duty_cycler.rest_s();
    const double busy_before_s = duty_cycler.busy_s();
    StepTimes times;
    const StepGuard::StepDecision decision = compute_gradients(step, times);
    saver_.release_state();
    poll_storage(step);

    Votes votes;
    const auto take_vote = [&] { votes = vote(step, true); };
    const auto metrics = [&] { return metrics_of(step, decision, votes, stopwatch.seconds()); };
    const Optimizer& optimizer = *run_.work.optimizer;
    const bool applies = decision.action == StepPolicy::apply;
    const auto update = [&] {
      if (applies) start_update(worker_, optimizer, decision.gradients, step, metrics().lr);
      return metrics();
    };
    if (optimizer.takes_outer_step(step, config_.train.steps)) {
      take_vote();
      snapshotter_.change([&] {
        update();
        if (applies) finish_update(worker_);
        take_outer_step(worker_, optimizer);
        return metrics();
      });
    } else {
      snapshotter_.commit(take_vote, update);
      if (applies) finish_update(worker_);
    }
    step_ = step;
    times.whole_s = stopwatch.seconds();
    times.rest_s = duty_cycler.rest_s() - rest_before_s;
    times.busy_s = duty_cycler.busy_s() - busy_before_s;
    telemetry_exchange_.add(times, decision.gradients.expert_loads.own);
    if (is_rank_zero()) heartbeat_.waiting([&] { recorder_->record(metrics()); });
    heartbeat_.step = 0;
    ++heartbeat_.finished_steps;
    return votes;
  }

  // The state that led here is not saved: it may be the cause, and would displace better
  // checkpoints.
  [[noreturn]] void stop_on_anomaly(const StepGuard::StepDecision& decision) {
    saver_.finish();
    heartbeat_.waiting(environment_.exit_barrier);
    throw RunError(fmt::format(
        "{}, so the step was not applied. Computed again it is the same, so no device is at fault. "
        "{}. Lower optimizer.lr, raise optimizer.warmup_steps, or {}",
        decision.problem,
        saver_.saved_step() > 0
            ? fmt::format("The checkpoint of step {} is intact", saver_.saved_step())
            : "No step was saved",
        decision.remedy));
  }

  // Runs before the vote, since a mount may hang, and no just-in-time snapshot can be taken during
  // a vote.
  void poll_storage(int64_t step) {
    wants_trace_ = step != run_.end && tracer_.wants_trace(step + 1);
    are_logs_behind_ = is_rank_zero() && recorder_->is_too_far_behind();
  }

  // A collective that decides what follows `step`.
  Votes vote(int64_t step, bool may_evaluate) {
    const Interval& every = config_.checkpoint.every;
    const PauseRequest request = agent_.request();
    const bool is_last = step == run_.end;
    const double due_s =
        seconds_between_saves(every, saved_step_ <= run_.data.order.step, saver_.seconds());
    const auto has_interval_passed = [&] {
      if (every.steps > 0) return step / every.steps > saved_step_ / every.steps;
      return save_age_s_ + since_save_.seconds() >= due_s;
    };
    const bool is_due = saver_.is_retry_due() || has_interval_passed();
    const bool needs_disk = request == PauseRequest::save_and_pause ||
                            (request == PauseRequest::pause && !task_.plan.has_room_for_snapshot);
    const bool evaluates = may_evaluate && held_out_.is_due(step);
    // A generation's first step is untypical, and a step that follows a timed one needs no timing.
    const bool times_next =
        (step > task_.step || step + 1 == config_.train.last_step()) && worker_.trace() == nullptr;
    const double watts = meter_.take_watts();
    const auto count = [](bool is_yes) { return int64_t{is_yes ? 1 : 0}; };
    const Votes own{.pause = count(request != PauseRequest::none || lacks_margins_),
                    .save = count((is_due && !guard_.is_skipping()) || is_last || needs_disk),
                    .no_snapshot = count(!snapshotter_.is_ready_for_snapshot()),
                    .evaluate = count(evaluates),
                    .audit = count(guard_.wants_audit(step)),
                    .exchange_telemetry = count(step > task_.step && telemetry_exchange_.is_due()),
                    .trace = count(wants_trace_),
                    .timeline = count(times_next && tracer_.wants_timeline()),
                    .meters = count(!std::isnan(watts)),
                    .milliwatts = std::isnan(watts) ? 0 : static_cast<int64_t>(watts * 1e3),
                    .await_logs = count(are_logs_behind_)};
    auto counts = std::bit_cast<VoteArray>(own);
    on_host(StepTrace::Activity::Kind::vote, [&] { worker_.everyone().sum(counts); });
    return std::bit_cast<Votes>(counts);
  }

  // Returns whether another step follows. The next phase takes a new generation.
  bool between_steps(const Votes& votes) {
    const bool is_last = step_ == run_.end;
    const bool continues = !is_last && votes.pause == 0;
    const bool snapshots = continues && votes.no_snapshot == 0;
    // An audit is most useful right before the state that it verifies goes into a snapshot.
    if (continues && votes.audit > 0 && (snapshots || !task_.plan.takes_snapshots)) audit_once();
    if (votes.await_logs > 0) await_logs();
    if (votes.save > 0) save(continues);
    if (snapshots) snapshotter_.take_snapshot(verified_step_ == step_);
    if (continues && votes.exchange_telemetry > 0 && telemetry_exchange_.exchange(step_, log()))
      heartbeat_.waiting([&] { reader_.read(step_ + 1); });
    const bool evaluates = votes.evaluate != 0 && (continues || is_last);
    if (!evaluates) return continues;
    if (evaluate_held_out(continues)) return continues;
    // A request to stop has cut the evaluation short.
    save(false);
    return false;
  }

  void audit_once() {
    if (verified_step_ != step_ && guard_.audit(step_)) verified_step_ = step_;
  }

  // It writes from a periodic snapshot where there are any, and so needs no memory of its own.
  void save(bool more_steps_follow) {
    if (saved_step_ == step_) return;
    saved_step_ = step_;
    audit_once();
    std::optional<Snapshotter::Taken> snapshot;
    if (more_steps_follow && task_.plan.takes_snapshots) {
      saver_.finish();
      snapshotter_.await_replication();
      worker_.anyone(false);
      snapshot = snapshotter_.take_snapshot(verified_step_ == step_);
    }
    saver_.start(step_, std::move(snapshot), more_steps_follow, log());
    since_save_ = {};
    save_age_s_ = 0;
  }

  // Returns false where it was cut short. The best step so far is saved, unless the run file
  // names the steps to save.
  bool evaluate_held_out(bool more_steps_follow) {
    const auto score = held_out_.evaluate(step_, reader_.reference(), log());
    if (!score) return false;
    const bool may_save = saved_step_ == step_ || config_.checkpoint.every.steps == 0;
    const bool is_new_best = is_rank_zero() && step_ > 0 && may_save && held_out_.is_best(*score);
    if (!worker_.anyone(is_new_best)) return true;
    held_out_.set_best(*score);
    save(more_steps_follow);
    if (is_rank_zero()) saver_.add_score(*score);
    return true;
  }

  const ResolvedRun& run_;
  const RunConfig& config_;
  const WorkerTask& task_;
  const WorkerEnvironment& environment_;
  AgentClient& agent_;
  HealthReporter& reporter_;
  Heartbeat& heartbeat_;
  std::optional<StepRecorder> recorder_;       // only on rank 0
  std::unique_ptr<SharedState> shared_state_;  // may be null
  std::unique_ptr<ScratchMemory> scratch_;     // likewise
  Worker worker_;
  Snapshotter snapshotter_;
  CheckpointSaver saver_;
  BatchReader reader_;
  StepGuard guard_;
  TelemetryExchange telemetry_exchange_;
  Tracer tracer_;
  PowerMeter meter_;
  StepMeter step_meter_;
  HeldOutEvaluator held_out_;
  TargetCounts counts_;  // of the step under way
  int64_t step_;
  bool lacks_margins_ = false;  // the reference model was stopped, so no step can be taken
  bool wants_trace_ = false;
  bool are_logs_behind_ = false;
  std::optional<int64_t> verified_step_;
  int64_t saved_step_;  // of the last save that was begun
  double save_age_s_;   // the last save's age when since_save_ began
  Stopwatch since_save_;
};

}  // namespace

void train(const ResolvedRun& run, WorkerTask task, InheritedMemory inherited,
           const WorkerEnvironment& environment, AgentClient& agent, HealthReporter& reporter,
           TraceReporter& traces) {
  TrainingLoop loop(run, task, environment, plan_rank(run.work, task.plan.layout, environment.rank),
                    std::move(inherited), agent, reporter, traces);
  agent.set_exit_snapshotter(
      [&](const auto& on_progress) { return loop.snapshotter().interrupt(on_progress); });
  try {
    agent.leave(loop.run(std::exchange(task.state, {})));
  } catch (...) {
    environment.abandon();
  }
}

}  // namespace grappe
