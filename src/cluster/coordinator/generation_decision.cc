// The constructor folds the last generation's outcome into the directive; choose_phase() decides.
#include "cluster/coordinator/generation_decision.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/backoff.h"
#include "cluster/coordinator/timeouts.h"

namespace grappe {
namespace {

constexpr size_t kMaxCauses = 8;
constexpr int kResizeAttempts = 2;
// After this many failures in a row, the state in memory is saved before the next attempt.
constexpr int kUnsavedAttempts = 3;
// Workers that end without order, with every machine still there and none at fault.
constexpr const char* kLeaseEnded = "a lease in the store ended";

std::vector<std::string> describe_arrivals(const std::vector<MachineRanks>& machines,
                                           const RankAssignment& previous) {
  if (previous.plan.empty()) return {"enough machines are there again"};
  std::set<std::string_view> known;
  for (const MachineRanks& machine_ranks : previous.machines) known.insert(machine_ranks.member);
  std::vector<std::string> causes;
  for (const MachineRanks& machine_ranks : machines) {
    if (!known.contains(machine_ranks.member)) causes.push_back(machine_ranks.host + " joins");
  }
  return causes;
}

// Returns -1 if there is no snapshot.
int64_t newest_step_of(const std::vector<SnapshotId>& sets) {
  return sets.empty() ? -1 : sets[0].step;
}

}  // namespace

GenerationDecision::GenerationDecision(LeaderContext leader, const Directive& halt,
                                       const LeaderIo::Claim& claim, Members halted,
                                       bool ended_by_itself)
    : leader_(leader),
      claim_(claim),
      halted_(std::move(halted)),
      reachable_(halted_),
      is_first_(std::ranges::none_of(halted_, &Member::has_served)),
      previous_(is_first_ ? RankAssignment() : claim.previous),
      diagnosis_(diagnose_failure(previous_, halted_, ended_by_itself)),
      next_(is_first_ ? Directive{.generation = halt.generation, .term = halt.term} : halt) {
  std::erase_if(reachable_, [&](const Member* member) { return member->cut_from == leader.id; });
  recover_lineage();
  add_causes(diagnosis_.failures);
  for (const Member* member : halted_) {
    for (const DeviceEvent& event : member->device_events)
      add_causes(std::array{event.describe(member->host)});
  }
  add_causes(diagnosis_.departures);
  next_.trusts_only_verified |= diagnosis_.worst.kind == ExitReason::Kind::corrupt;
  next_.is_lone_failure = diagnosis_.failures.size() == 1 && previous_.workers() > 1;
  next_.has_failed |= !diagnosis_.failures.empty();
  next_.reached_step = std::max(next_.reached_step, claim.last_step);
  next_.blamed = diagnosis_.blamed;
  count_attempt();
}

// The store may have been wiped or restored from a backup. The run directory's directive is used if
// it is the newer one.
void GenerationDecision::recover_lineage() {
  const Directive& posted = previous_.directive;
  if (posted.last_loaded == next_.last_loaded)
    next_.trusts_only_verified |= posted.trusts_only_verified;
  if (posted.last_loaded <= next_.last_loaded) return;
  const Directive halt = std::exchange(next_, posted);
  next_.generation = halt.generation;
  next_.term = halt.term;
  next_.stops |= halt.stops;
}

void GenerationDecision::count_attempt() {
  if (claim_.last_step > next_.furthest_step) {
    next_.furthest_step = claim_.last_step;
    next_.attempts = 0;
    next_.proven_workers = previous_.directive.workers;
  }
  if (previous_.machines.empty() || diagnosis_.worst.is_orderly()) return;
  ++next_.attempts;

  const bool was_new_size = !previous_.plan.empty() && next_.workers != next_.proven_workers &&
                            next_.workers == previous_.directive.workers;
  if (!was_new_size || diagnosis_.blamed.empty()) return;
  next_.blamed.clear();
  if (next_.attempts < kResizeAttempts) return;
  next_.failed_resize = {next_.workers, diagnosis_.failures.front()};
  next_.workers = next_.proven_workers;
}

bool GenerationDecision::is_too_early(double halted_s, bool are_others_rejoining) const {
  const double timeout_s = leader_.rules.timeout_s;
  if (halted_s < backoff_seconds(next_.attempts - 1, timeout_s)) return true;

  const bool needs_checkpoint =
      newest_step_of(complete_snapshots(reachable_, next_)) < claim_.saved_step;
  if (needs_checkpoint && newest_step_of(complete_snapshots(halted_, next_)) > claim_.saved_step)
    return next_.stops || halted_s < timeout::kWaitForUnreachableMachines * timeout_s;

  std::set<std::string_view> missing;
  for (const MachineRanks& machine_ranks : claim_.previous.machines)
    missing.insert(machine_ranks.member);
  for (const Member* member : halted_) missing.erase(member->id);
  if (missing.empty() || leader_.rules.is_alone) return false;
  const double redo_s = static_cast<double>(claim_.last_step - claim_.saved_step) * claim_.step_s;
  const bool waits_for_lost_state =
      needs_checkpoint && !is_first_ &&
      halted_s < std::min(redo_s, timeout::kWaitForLostMachines * timeout_s);
  return are_others_rejoining || waits_for_lost_state;
}

RankAssignment GenerationDecision::carry_out() {
  assignment_ = {.generation = next_.generation};
  choose_phase();
  assignment_.directive = next_;
  leader_.leader_io.post(assignment_);
  for (const std::string& failure : diagnosis_.failures) leader_.leader_io.log_failure(failure);
  for (const Member* member : halted_) {
    for (const DeviceEvent& event : member->device_events)
      leader_.leader_io.log_device_event(member->host, event);
  }
  return assignment_;
}

void GenerationDecision::choose_phase() {
  const CoordinatorSettings& rules = leader_.rules;
  const ExitReason& worst = diagnosis_.worst;
  const std::vector<SnapshotId> sets = complete_snapshots(reachable_, next_);
  const bool never_starts = worst.kind == ExitReason::Kind::no_storage && !next_.has_trained &&
                            sets.empty() && next_.attempts > rules.max_restarts;
  if (worst.kind == ExitReason::Kind::failed || never_starts)
    return end_with({ExitCode::failed, worst.reason});
  if (worst.kind == ExitReason::Kind::bad_input) {
    next_.stops = true;
    next_.outcome = {ExitCode::bad_input, worst.reason};
  }
  const bool has_bad_input = next_.outcome.code == ExitCode::bad_input;

  const Members staying = in_rank_order(halted_, previous_, leader_.id);
  const int64_t step_in_memory = std::max<int64_t>(0, newest_step_of(sets));
  next_.start_step = std::max(step_in_memory, claim_.saved_step);
  ProposedRanks proposal = propose_ranks(staying);
  const bool are_too_few =
      proposal.machines.empty() && offered_workers_ == total_offered_workers(staying);
  const bool stops = next_.stops || staying.empty() || (are_too_few && diagnosis_.was_signalled);
  // Checking a checkpoint for damage takes long, so only one that is about to be used is checked.
  const bool was_just_saved = worst.kind == ExitReason::Kind::finished || stops;
  const int64_t trusted_step =
      was_just_saved ? std::numeric_limits<int64_t>::max() : step_in_memory;
  const int64_t saved = leader_.leader_io.saved_step(trusted_step);
  next_.saved_step = saved;
  assignment_.step = std::max(saved, step_in_memory);
  // A damaged checkpoint may lead back into an earlier phase, which has a layout of its own.
  if (std::exchange(next_.start_step, assignment_.step) != assignment_.step)
    proposal = propose_ranks(staying);
  const bool saves_first = step_in_memory > saved && next_.attempts >= kUnsavedAttempts &&
                           previous_.directive.phase != RunPhase::save;
  const bool can_load = !stops && !proposal.machines.empty() && !saves_first;
  // The last step is saved before it is evaluated, and a failure may have come between the two.
  const bool evaluates_again = can_load && saved == rules.steps &&
                               worst.kind != ExitReason::Kind::finished &&
                               leader_.leader_io.needs_last_evaluation();
  if (saved >= rules.steps && !evaluates_again && !has_bad_input) return end_with({});

  // After a save or a wait, the next decision no longer sees how the training ended.
  if (!can_load && !stops && !previous_.plan.empty() && next_.causes.empty() &&
      !worst.is_orderly()) {
    next_.has_failed = true;
    next_.causes.emplace_back(kLeaseEnded);
  }
  if (can_load) {
    begin_loading(proposal);
  } else if (step_in_memory > saved) {
    next_.phase = RunPhase::save;
    next_.stops = stops;
    assignment_.machines = choose_savers(sets.front());
  } else if (stops) {
    return end_with(has_bad_input ? next_.outcome : Outcome{ExitCode::stopped, ""});
  } else {
    next_.phase = RunPhase::wait;
    next_.outcome.message = proposal.planned.objection;
    return;
  }
  choose_source(sets);
}

ProposedRanks GenerationDecision::propose_ranks(const Members& staying) {
  Members usable = staying;
  std::erase_if(usable, [&](const Member* member) { return !can_work(*member, leader_.id); });
  offered_workers_ = total_offered_workers(usable);
  ProposedRanks proposal = assign_ranks(usable, next_, leader_.rules, leader_.leader_io);
  if (!proposal.machines.empty() && proposal.machines[0].member == leader_.id) return proposal;
  if (usable.size() < staying.size()) proposal.planned.objection = kMachinesAreCutOff;
  return {.planned = {.objection = proposal.planned.objection}};
}

void GenerationDecision::begin_loading(const ProposedRanks& proposal) {
  next_.phase = RunPhase::load;
  next_.choices = proposal.planned.choices;
  assignment_.machines = proposal.machines;
  assignment_.plan = proposal.planned.plan;
  assignment_.is_first = next_.last_loaded == 0;
  if (assignment_.is_first) return;
  add_causes(describe_arrivals(proposal.machines, previous_));
  if (!next_.causes.empty()) return;
  next_.has_failed = !diagnosis_.worst.is_orderly();
  const bool begins_phase = std::ranges::count(leader_.rules.phase_starts, assignment_.step) > 0;
  if (begins_phase && !next_.has_failed && assignment_.workers() == previous_.workers()) return;
  next_.causes.emplace_back(next_.has_failed ? kLeaseEnded
                                             : "`grappe resize` asked for another size");
}

// The leader, and each sound machine that holds a part. If they fail, the leader tries alone.
std::vector<MachineRanks> GenerationDecision::choose_savers(const SnapshotId& set) const {
  const bool have_failed =
      previous_.directive.phase == RunPhase::save && previous_.machines.size() > 1;
  Members savers = reachable_;
  std::erase_if(savers, [&](const Member* member) {
    const bool is_sound = member->leaving <= Leaving::signalled && !member->lacks_storage() &&
                          !member->problems.contains(Outage::store) && member->id != next_.blamed;
    const bool holds_part = std::ranges::any_of(
        member->snapshots, [&](const HeldSnapshot& held) { return held.name.set == set; });
    return member->id != leader_.id && (have_failed || !is_sound || !holds_part);
  });
  std::ranges::stable_partition(savers,
                                [&](const Member* member) { return member->id == leader_.id; });
  std::vector<MachineRanks> machines;
  for (const Member* member : savers) {
    machines.push_back({.member = member->id,
                        .host = member->host,
                        .address = member->address,
                        .first_rank = static_cast<int>(machines.size()),
                        .workers = 1});
  }
  return machines;
}

void GenerationDecision::choose_source(std::vector<SnapshotId> sets) {
  if (newest_step_of(sets) == assignment_.step) {
    assignment_.source = sets.front();
    assignment_.holders = holders_of(sets.front(), reachable_);
  }
  std::erase_if(sets, [&](const SnapshotId& set) { return set.step < next_.saved_step; });
  // All others give their memory back. With several machines, the newest periodic snapshot may not
  // have been replicated yet.
  std::vector<SnapshotId> needed;
  int periodic_left = halted_.size() > 1 ? 2 : 1;
  bool has_verified = false;
  for (const SnapshotId& set : sets) {
    const bool is_periodic = !set.is_just_in_time;
    if (needed.empty() || (is_periodic && periodic_left > 0) || (set.is_verified && !has_verified))
      needed.push_back(set);
    periodic_left -= is_periodic ? 1 : 0;
    has_verified |= set.is_verified;
  }
  next_.trusts_only_verified = false;
  next_.last_loaded = next_.generation;
  next_.ancestors = needed;
}

void GenerationDecision::add_causes(std::span<const std::string> causes) {
  for (const std::string& cause : causes) {
    if (next_.causes.size() < kMaxCauses && std::ranges::count(next_.causes, cause) == 0)
      next_.causes.push_back(cause);
  }
}

void GenerationDecision::end_with(Outcome outcome) {
  next_.phase = RunPhase::end;
  next_.stops = false;  // a machine that misses the end must not carry the stop into the next run
  next_.outcome = std::move(outcome);
}

}  // namespace grappe
