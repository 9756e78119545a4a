// Each tick follows the directive, reports to the store, then handles elections and leaving.
#include "cluster/coordinator/agent.h"

#include <algorithm>

#include "base/text.h"
#include "cluster/coordinator/timeouts.h"
#include "comm/communicator.h"
#include "io/file.h"

namespace grappe {
namespace {

// The least time between two attempts to campaign or resign.
constexpr double kElectionRetrySeconds = 0.5;
// A machine that is leaving, or has no device, campaigns only if no other has become the leader
// within this time.
constexpr double kCampaignDelaySeconds = 1;
// While others read its snapshots, a leaving machine stays for as long as a collective may take.
constexpr double kServeSnapshotsSeconds =
    std::chrono::duration<double>(kCollectiveDeadline).count();
// The fraction of the time between a signal and the kill that is allowed for finishing the step,
// and again for the handover to other machines. The rest is for an emergency checkpoint.
constexpr double kGraceFraction = 1.0 / 3;
// After a signal, the run gets this many attempts to save, however short the handover timeout is.
constexpr int kSaveAttempts = 3;

}  // namespace

void Agent::on_store_update(const StoreUpdate& update) {
  const int64_t revision = view_.directive_revision;
  const std::optional<Directive> known =
      update.is_whole || update.directive ? view_.directive : std::nullopt;
  update.apply_to(view_);
  has_rejoined_ |= update.has_rejoined || (update.is_whole && !view_.directive);
  if (view_.directive_revision < revision) {  // the store has been wiped
    leader_.reset();
    first_revision_ = 0;
    has_rejoined_ = true;
  }
  if (!view_.directive && known && known->phase != RunPhase::end) {
    view_.directive = known;
    view_.directive->term = 0;
  }
  if (!first_revision_) first_revision_ = view_.directive_revision;
}

void Agent::on_loaded() {
  if (leader_) leader_->on_loaded(assigned_generation_);
}

void Agent::on_worker_ended(const ExitReason& exit_reason) {
  if (exit_reason.kind > self_.exit_reason.kind) self_.exit_reason = exit_reason;
  --running_workers_;
  if (running_workers_ == 0) self_.pids.clear();
}

void Agent::on_signal(double grace_s) {
  is_signalled_ = true;
  grace_s_ = std::min(grace_s_, grace_s);
  if (self_.leaving == Leaving::no) self_.leaving = Leaving::signalled;
}

void Agent::on_problems(const Problems& problems, const std::string& cut_from) {
  self_.problems = problems;
  self_.cut_from = cut_from;
}

void Agent::on_unfit(const std::string& reason) {
  if (self_.leaving != Leaving::no) return;
  self_.leaving = Leaving::unfit;
  last_failure_ = reason;
}

void Agent::on_offer(const DeviceOffer& offer) {
  self_.workers = offer.workers;
  self_.most_workers = offer.most_workers;
  self_.evicted_devices = offer.evicted_devices;
  device_events_.insert(device_events_.end(), offer.device_events.begin(),
                        offer.device_events.end());
  if (!offer.is_all_quarantined || self_.leaving != Leaving::no) return;
  self_.leaving = Leaving::faulty;
  if (!device_events_.empty()) last_failure_ = device_events_.back().describe(self_.host);
}

void Agent::on_straggler(const Straggler& straggler) {
  if (leader_ && leader_->assignment().generation == assigned_generation_)
    leader_->on_straggler(straggler);
}

void Agent::tick(double now_s) {
  if (outcome_) return;
  if (has_rejoined_) {
    has_rejoined_ = false;
    rejoin_until_s_ = now_s + timeout::kWaitForRejoin * rules_.timeout_s;
  }
  if (is_signalled_ && !signalled_s_) signalled_s_ = now_s;
  if (view_.directive) follow(*view_.directive);
  if (outcome_) return;
  const bool is_outdated = view_.directive && view_.directive->generation != assigned_generation_;
  const bool has_trouble =
      self_.exit_reason.kind != ExitReason::Kind::none && !self_.exit_reason.is_orderly();
  if (running_workers_ > 0 && (is_outdated || has_trouble) && !has_interrupted_) {
    has_interrupted_ = true;
    io_.worker_group.interrupt();
  }
  if (reported_ != self_) {
    reported_.emplace(self_);
    io_.store.report(*reported_);
  }
  if (first_revision_) update_leadership(now_s);
  if (self_.leaving != Leaving::no) consider_leaving(now_s);
}

void Agent::follow(const Directive& directive) {
  if (directive.phase == RunPhase::end) {
    if (view_.directive_revision != first_revision_) leave(directive.outcome);
    return;
  }
  if (self_.leaving == Leaving::no && std::ranges::count(directive.drained, self_.id) > 0)
    self_.leaving = Leaving::drained;
  if (std::ranges::count(directive.unfit, self_.id) > 0 && !self_.problems.empty())
    on_unfit(self_.problems.begin()->second);
  if (directive.phase == RunPhase::train) self_.is_isolated = false;
  const bool has_new_readmission = readmissions_ < directive.readmissions;
  readmissions_ = directive.readmissions;
  if (has_new_readmission) io_.worker_group.readmit();
  const bool evicts_here =
      directive.eviction.member == self_.id && directive.generation == assigned_generation_;
  if (running_workers_ > 0 && evicts_here && !has_evicted_) {
    has_evicted_ = true;
    io_.worker_group.evict(directive.eviction.worker, directive.eviction.reason);
  }
  if (running_workers_ > 0) return;

  if (directive.phase == RunPhase::halt) {
    if (self_.halted_for == directive.generation) return;
    self_.halted_for = directive.generation;
    self_.snapshots = io_.worker_group.snapshots();
    std::ranges::copy(device_events_, std::back_inserter(self_.device_events));
    device_events_.clear();
  } else if (self_.generation != directive.generation) {
    take_ranks(directive);
  }
}

void Agent::take_ranks(const Directive& directive) {
  const bool was_counted = self_.halted_for == directive.generation;
  count_failure(directive);
  self_.has_served |= was_counted || (!view_.leader.empty() && directive.term == view_.term);
  self_.generation = directive.generation;
  self_.exit_reason = {};
  self_.snapshots.clear();
  if (was_counted) self_.device_events.clear();
  if (directive.phase == RunPhase::wait)
    return io_.worker_group.readmit();  // a slow device is better than none

  io_.worker_group.keep_only(directive.ancestors, directive.generation);
  if (!was_counted) return;
  // Set even if no worker starts, so that a broken machine stays until the next decision.
  assigned_generation_ = directive.generation;
  if (self_.leaving == Leaving::broken && directive.phase == RunPhase::load) return;
  start_workers(directive.generation);
  if (running_workers_ == 0) assigned_generation_ = 0;
}

void Agent::start_workers(int64_t generation) {
  if (self_.problems.contains(Outage::directory)) return;  // reading the assignment could hang
  try {
    self_.pids = io_.worker_group.start(generation);
  } catch (const std::exception& error) {
    self_.exit_reason = {
        is_storage_error(error) ? ExitReason::Kind::no_storage : ExitReason::Kind::crashed,
        fmt::format("{} cannot start its workers: {}", self_.host, error.what())};
  }
  running_workers_ = self_.pids.size();
  if (running_workers_ == 0) return;
  has_interrupted_ = false;
  has_asked_to_pause_ = false;
  has_interrupted_after_save_ = false;
  has_cut_save_short_ = false;
  has_evicted_ = false;
}

void Agent::count_failure(const Directive& directive) {
  if (furthest_step_ < directive.furthest_step) failures_without_progress_ = 0;
  furthest_step_ = directive.furthest_step;
  if (directive.blamed != self_.id) return;
  if (directive.is_lone_failure && self_.exit_reason.blames_device) io_.worker_group.count_crash();
  const bool has_cause = self_.leaving == Leaving::faulty || self_.leaving == Leaving::unfit;
  if (!has_cause) last_failure_ = self_.exit_reason.reason;
  was_cut_off_ = self_.exit_reason.kind == ExitReason::Kind::lost_peer;
  ++failures_without_progress_;
  if (failures_without_progress_ > rules_.max_restarts && !has_cause)
    self_.leaving = Leaving::broken;
  // A broken machine may still try twice to save the state that the others hold.
  if (failures_without_progress_ > rules_.max_restarts + 2) leave({ExitCode::stopped, ""});
}

void Agent::update_leadership(double now_s) {
  const bool leads = view_.leader == self_.id && view_.has_members;
  if (leader_ && (!leads || leader_->term() != view_.term)) leader_.reset();
  if (leads && !leader_) leader_.emplace(self_.id, view_, rules_, io_, rejoin_until_s_);
  if (leader_ && running_workers_ == 0 && is_cut_from_most(view_)) self_.is_isolated = true;
  if (!view_.leader.empty()) leaderless_since_s_.reset();
  if (view_.leader.empty() && !leaderless_since_s_) {
    leaderless_since_s_ = now_s;
    last_election_call_s_.reset();
  }

  const bool can_lead = self_.can_lead();
  const bool resigns = leader_ && !can_lead && running_workers_ == 0 && leader_->has_successor() &&
                       view_.directive && view_.directive->phase != RunPhase::train;
  const bool campaigns =
      leaderless_since_s_ && (can_lead || now_s - *leaderless_since_s_ >= kCampaignDelaySeconds);
  const bool is_due =
      !last_election_call_s_ || now_s - *last_election_call_s_ >= kElectionRetrySeconds;
  if ((resigns || campaigns) && is_due) {
    last_election_call_s_ = now_s;
    if (resigns) {
      io_.store.resign(view_.term);
    } else {
      io_.store.campaign();
    }
  }
  if (leader_) leader_->tick(now_s);
}

Directive Agent::lineage() const {
  Directive lineage = view_.directive.value_or(Directive());
  lineage.trusts_only_verified |= self_.exit_reason.kind == ExitReason::Kind::corrupt;
  if (self_.exit_reason.kind == ExitReason::Kind::failed) return {};
  return lineage;
}

int64_t Agent::newest_held_step() const {
  const Directive current_lineage = lineage();
  int64_t step = 0;
  for (const HeldSnapshot& snapshot : io_.worker_group.snapshots()) {
    if (current_lineage.trusts(snapshot.name.set)) step = std::max(step, snapshot.name.set.step);
  }
  return step;
}

bool Agent::others_are_in(RunPhase phase) const {
  const std::optional<Directive>& directive = view_.directive;
  return directive && directive->generation != assigned_generation_ && directive->phase == phase;
}

bool Agent::goes_on_without() const {
  return !leader_ && (others_are_in(RunPhase::train) || others_are_in(RunPhase::wait));
}

// The workers finish their step and save if they can. Otherwise they leave a just-in-time snapshot
// in this agent's memory.
void Agent::end_workers(double now_s) {
  if (self_.leaving == Leaving::unfit) {
    if (!has_interrupted_) {
      has_interrupted_ = true;
      io_.worker_group.interrupt();
    }
    return;
  }
  if (!has_asked_to_pause_) {
    has_asked_to_pause_ = true;
    io_.worker_group.pause(/*saves=*/true);
  }
  if (!signalled_s_) return;
  const bool is_late = now_s - *signalled_s_ > kGraceFraction * grace_s_;
  const bool lacks_directory = self_.problems.contains(Outage::directory);
  if (is_late && !has_interrupted_after_save_) {
    has_interrupted_after_save_ = true;
    io_.worker_group.interrupt_after_save(/*cuts_save_short=*/false);
  }
  if (lacks_directory && !has_cut_save_short_) {
    has_cut_save_short_ = true;
    io_.worker_group.interrupt_after_save(/*cuts_save_short=*/true);
  }
}

void Agent::consider_leaving(double now_s) {
  if (running_workers_ > 0) {
    idle_since_s_.reset();
    return end_workers(now_s);
  }
  if (!idle_since_s_) idle_since_s_ = now_s;
  const Outcome left{ExitCode::stopped, "this machine has left the run"};
  if (goes_on_without()) return leave(left);
  const Directive current_lineage = lineage();
  if (!signalled_s_ && newest_held_step() > current_lineage.saved_step) return;

  const double wait_s =
      std::min(timeout::kStayForHandover * rules_.timeout_s, kGraceFraction * grace_s_);
  const bool is_read_from = (others_are_in(RunPhase::load) || others_are_in(RunPhase::save)) &&
                            !self_.problems.contains(Outage::store) && self_.cut_from.empty();
  const bool keeps_failing = signalled_s_ && current_lineage.attempts >= kSaveAttempts &&
                             now_s - *signalled_s_ > wait_s &&
                             current_lineage.phase == RunPhase::halt;
  const double stay_s = is_read_from ? kServeSnapshotsSeconds : wait_s;
  if (keeps_failing || now_s - *idle_since_s_ > stay_s) leave(left);
}

void Agent::leave(const Outcome& outcome) {
  outcome_ = outcome;
  const ExitCode unfit = rules_.is_alone ? ExitCode::failed : ExitCode::unfit;
  if (self_.leaving == Leaving::faulty && outcome.code == ExitCode::stopped) {
    outcome_ = {unfit, last_failure_ +
                           ". This machine has no other device. `grappe doctor` checks it, and "
                           "`grappe quarantine` clears it"};
  }
  if (self_.leaving == Leaving::unfit && outcome.code == ExitCode::stopped)
    outcome_ = {unfit, last_failure_ + ". So this machine leaves the run"};
  if (self_.leaving != Leaving::broken || outcome.code == ExitCode::done) return;
  outcome_ = {was_cut_off_ ? unfit : ExitCode::failed,
              fmt::format("{}. After {} without progress, the most that cluster.max_restarts "
                          "allows, this machine gives up",
                          last_failure_, count_of(rules_.max_restarts, "restart"))};
}

}  // namespace grappe
