#include "cluster/agent/decision.h"

#include <algorithm>
#include <set>

#include "base/backoff.h"
#include "cluster/agent/patience.h"

namespace grappe {
namespace {

constexpr size_t kMaxAncestors = 4;
constexpr size_t kMaxCauses = 8;
constexpr int kResizeAttempts = 2;
// After that many failures in a row, what is in memory is saved before the next try.
constexpr int kUnsavedAttempts = 3;

std::vector<std::string> arrivals(const std::vector<Seat>& seats, const Roster& previous) {
  if (previous.plan.empty()) return {"enough machines are there again"};
  std::set<std::string_view> known;
  for (const Seat& seat : previous.seats) known.insert(seat.member);
  std::vector<std::string> causes;
  for (const Seat& seat : seats) {
    if (!known.contains(seat.member)) causes.push_back(seat.host + " joins");
  }
  return causes;
}

// -1 where there is none.
int64_t newest_step_of(const std::vector<CopySet>& sets) {
  return sets.empty() ? -1 : sets[0].step;
}

}  // namespace

Decision::Decision(Author author, const Directive& halt, const Office::Claim& claim, Members halted,
                   bool ended_by_itself)
    : author_(author),
      claim_(claim),
      halted_(std::move(halted)),
      reachable_(halted_),
      is_first_(std::ranges::none_of(halted_, &Member::has_served)),
      previous_(is_first_ ? Roster() : claim.previous),
      inquest_(hold_inquest(previous_, halted_, ended_by_itself)),
      next_(is_first_ ? Directive{.generation = halt.generation, .term = halt.term} : halt) {
  std::erase_if(reachable_, [&](const Member* member) { return member->cut_from == author.id; });
  recover_lineage();
  add_causes(inquest_.failures);
  for (const Member* member : halted_) {
    for (const Notice& notice : member->notices)
      add_causes(std::array{notice.describe(member->host)});
  }
  add_causes(inquest_.departures);
  next_.trusts_only_verified |= inquest_.worst.kind == Ending::Kind::corrupt;
  next_.is_lone_failure = inquest_.failures.size() == 1 && previous_.workers() > 1;
  next_.has_failed |= !inquest_.failures.empty();
  next_.blamed = inquest_.blamed;
  count_attempt();
}

// The store may have been wiped, or put back from a backup.
void Decision::recover_lineage() {
  const Directive& posted = previous_.directive;
  if (posted.last_loaded == next_.last_loaded)
    next_.trusts_only_verified |= posted.trusts_only_verified;
  if (posted.last_loaded <= next_.last_loaded) return;
  const Directive halt = std::exchange(next_, posted);
  next_.generation = halt.generation;
  next_.term = halt.term;
  next_.stops |= halt.stops;
}

void Decision::count_attempt() {
  if (claim_.last_step > next_.furthest_step) {
    next_.furthest_step = claim_.last_step;
    next_.attempts = 0;
    next_.proven_workers = previous_.directive.workers;
  }
  if (previous_.seats.empty() || inquest_.worst.is_orderly()) return;
  ++next_.attempts;

  const bool was_new_size = !previous_.plan.empty() && next_.workers != next_.proven_workers &&
                            next_.workers == previous_.directive.workers;
  if (!was_new_size || inquest_.blamed.empty()) return;
  next_.blamed.clear();
  if (next_.attempts < kResizeAttempts) return;
  next_.failed_resize = {next_.workers, inquest_.failures.front()};
  next_.workers = next_.proven_workers;
}

bool Decision::is_too_early(double halted_s, bool are_others_rejoining) const {
  const double timeout_s = author_.rules.timeout_s;
  if (halted_s < backoff_seconds(next_.attempts - 1, timeout_s)) return true;

  const bool needs_disk = newest_step_of(whole_sets(reachable_, next_)) < claim_.saved_step;
  if (needs_disk && newest_step_of(whole_sets(halted_, next_)) > claim_.saved_step)
    return next_.stops || halted_s < patience::kCutOffState * timeout_s;

  std::set<std::string_view> missing;
  for (const Seat& seat : claim_.previous.seats) missing.insert(seat.member);
  for (const Member* member : halted_) missing.erase(member->id);
  if (missing.empty() || author_.rules.is_alone) return false;
  const double redo_s = static_cast<double>(claim_.last_step - claim_.saved_step) * claim_.step_s;
  return are_others_rejoining || (needs_disk && !is_first_ &&
                                  halted_s < std::min(redo_s, patience::kLostState * timeout_s));
}

Roster Decision::carry_out() {
  roster_ = {.generation = next_.generation};
  choose_phase();
  roster_.directive = next_;
  author_.office.post(roster_);
  for (const std::string& failure : inquest_.failures) author_.office.log_failure(failure);
  for (const Member* member : halted_) {
    for (const Notice& notice : member->notices) author_.office.log_notice(member->host, notice);
  }
  return roster_;
}

void Decision::choose_phase() {
  const Rules& rules = author_.rules;
  const Ending& worst = inquest_.worst;
  const std::vector<CopySet> sets = whole_sets(reachable_, next_);
  const bool never_starts = worst.kind == Ending::Kind::no_storage && !next_.has_trained &&
                            sets.empty() && next_.attempts > rules.max_restarts;
  if (worst.kind == Ending::Kind::failed || never_starts)
    return end_with({ExitCode::failed, worst.reason});
  if (worst.kind == Ending::Kind::bad_input) {
    next_.stops = true;
    next_.outcome = {ExitCode::bad_input, worst.reason};
  }
  const bool has_bad_input = next_.outcome.code == ExitCode::bad_input;

  const Members stayers = in_seating_order(halted_, previous_, author_.id);
  const Seating seating = find_seats(stayers);
  const bool are_too_few = seating.seats.empty() && offer_ == offer_of(stayers);
  const bool stops = next_.stops || stayers.empty() || (are_too_few && inquest_.was_signalled);
  // Reading a checkpoint through takes long, so only one that is about to be used is checked.
  const int64_t in_memory = std::max<int64_t>(0, newest_step_of(sets));
  const bool was_just_saved = worst.kind == Ending::Kind::finished || stops;
  const int64_t saved = next_.saved_step =
      author_.office.saved_step(was_just_saved ? std::numeric_limits<int64_t>::max() : in_memory);
  roster_.step = std::max(saved, in_memory);
  const bool saves_first = in_memory > saved && next_.attempts >= kUnsavedAttempts &&
                           previous_.directive.phase != RunPhase::save;
  const bool can_load = !stops && !seating.seats.empty() && !saves_first;
  // The last step is saved before it is evaluated, and a failure may have come between the two.
  const bool evaluates_again = can_load && saved == rules.steps &&
                               worst.kind != Ending::Kind::finished &&
                               author_.office.owes_last_evaluation();
  if (saved >= rules.steps && !evaluates_again && !has_bad_input) return end_with({});

  if (can_load) {
    begin_loading(seating);
  } else if (in_memory > saved) {
    const Member& self = **std::ranges::find(halted_, author_.id, &Member::id);
    next_.phase = RunPhase::save;
    next_.stops = stops;
    roster_.seats = {{self.id, self.host, self.address, 0, 1}};
  } else if (stops) {
    return end_with(has_bad_input ? next_.outcome : Outcome{ExitCode::stopped, ""});
  } else {
    next_.phase = RunPhase::wait;
    next_.outcome.message = seating.planned.objection;
    return;
  }
  choose_source(sets);
}

Seating Decision::find_seats(const Members& stayers) {
  Members able = stayers;
  std::erase_if(able, [&](const Member* member) { return !can_work(*member, author_.id); });
  offer_ = offer_of(able);
  Seating seating = seat_members(able, next_, author_.rules, author_.office);
  if (!seating.seats.empty() && seating.seats[0].member == author_.id) return seating;
  if (able.size() < stayers.size()) seating.planned.objection = kMachinesAreCutOff;
  return {.planned = {.objection = seating.planned.objection}};
}

void Decision::begin_loading(const Seating& seating) {
  next_.phase = RunPhase::load;
  next_.choices = seating.planned.choices;
  roster_.seats = seating.seats;
  roster_.plan = seating.planned.plan;
  roster_.is_first = next_.last_loaded == 0;
  if (roster_.is_first) return;
  add_causes(arrivals(seating.seats, previous_));
  if (!next_.causes.empty()) return;
  next_.has_failed = !inquest_.worst.is_orderly();
  next_.causes.emplace_back(next_.has_failed ? "a lease in the store ended"
                                             : "the owner asked for another size");
}

void Decision::choose_source(std::vector<CopySet> sets) {
  if (newest_step_of(sets) == roster_.step) {
    roster_.source = sets.front();
    roster_.holders = holders_of(sets.front(), reachable_);
  }
  std::erase_if(sets, [&](const CopySet& set) { return set.step < next_.saved_step; });
  // The newest verified one stays, however old.
  const auto verified = std::ranges::find(sets, true, &CopySet::is_verified);
  if (verified != sets.end() && verified - sets.begin() >= int64_t{kMaxAncestors})
    sets[kMaxAncestors - 1] = *verified;
  sets.resize(std::min(sets.size(), kMaxAncestors));
  next_.trusts_only_verified = false;
  next_.last_loaded = next_.generation;
  next_.ancestors = sets;
}

void Decision::add_causes(std::span<const std::string> causes) {
  for (const std::string& cause : causes) {
    if (next_.causes.size() < kMaxCauses && std::ranges::count(next_.causes, cause) == 0)
      next_.causes.push_back(cause);
  }
}

void Decision::end_with(Outcome outcome) {
  next_.phase = RunPhase::end;
  next_.stops = false;  // a machine that misses the end must not bring it to the next run
  next_.outcome = std::move(outcome);
}

}  // namespace grappe
