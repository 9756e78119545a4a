// Acts only once the store has confirmed its last directive, and resends that until then.
#include "cluster/coordinator/leader.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/backoff.h"
#include "base/text.h"
#include "cluster/coordinator/timeouts.h"
#include "io/file.h"

namespace grappe {
namespace {

constexpr double kRepublishSeconds = 1;
// Machines that start together should cost one new generation, not one each.
constexpr double kGatherSeconds = 0.5;
// The run's speed without a slow worker is only an estimate, so it must be higher by this factor.
constexpr double kMinEvictionSpeedup = 1.15;

}  // namespace

Leader::Leader(std::string self, const StoreView& view, const CoordinatorSettings& rules,
               AgentIo io, double rejoin_until_s)
    : self_(std::move(self)),
      view_(view),
      rules_(rules),
      io_(io),
      term_(view.term),
      current_(view.directive.value_or(Directive())),
      rejoin_until_s_(rejoin_until_s),
      unfit_detector_(rules.timeout_s) {}

Members Leader::all_members() const {
  Members members;
  members.reserve(view_.members.size());
  for (const auto& [id, member] : view_.members) members.push_back(&member);
  return members;
}

// Members that train keep their ranks through an outage, since most outages pass without stopping
// them.
Members Leader::candidates() const {
  Members members = all_members();
  std::erase_if(members, [&](const Member* member) {
    return !can_work(*member, self_) && assignment_.ranks_of(member->id) == nullptr;
  });
  return in_rank_order(members, assignment_, self_);
}

bool Leader::has_successor() const {
  return std::ranges::any_of(view_.members, [&](const auto& entry) {
    return entry.first != self_ && entry.second.can_lead();
  });
}

void Leader::publish(Directive directive) {
  current_ = std::move(directive);
  unconfirmed_ = Publication{
      .directive = current_, .over_revision = view_.directive_revision, .sent_s = now_s_};
  io_.store.publish(current_, term_, view_.directive_revision);
}

void Leader::halt(int64_t after_generation) {
  Directive next = current_;
  next.generation = std::max(next.generation, after_generation) + 1;
  next.phase = RunPhase::halt;
  next.term = term_;
  next.blamed.clear();
  next.eviction = {};
  eviction_.reset();
  assignment_ = {};
  halted_s_ = now_s_;
  claim_.reset();
  publish(std::move(next));
}

void Leader::tick(double now_s) {
  now_s_ = now_s;
  if (unconfirmed_ && view_.directive_revision == unconfirmed_->over_revision) {
    if (now_s - unconfirmed_->sent_s >= kRepublishSeconds) publish(unconfirmed_->directive);
    return;
  }
  unconfirmed_.reset();
  if (current_.term != term_) return halt();

  switch (current_.phase) {
    case RunPhase::halt: return await_halt();
    case RunPhase::end: return;
    case RunPhase::load:
    case RunPhase::train:
    case RunPhase::save:
      if (!generation_has_ended()) break;
      ended_ = current_.generation;
      return halt();
    case RunPhase::wait: break;
  }
  if (current_.phase == RunPhase::load && loaded_ == current_.generation) {
    Directive next = current_;
    next.phase = RunPhase::train;
    next.has_trained = true;
    next.causes.clear();
    next.has_failed = false;
    next.reached_step = 0;
    return publish(std::move(next));
  }
  if (current_.phase == RunPhase::train || current_.phase == RunPhase::wait) consider_change();
}

bool Leader::generation_has_ended() const {
  bool all_ended = true;
  for (const MachineRanks& machine_ranks : assignment_.machines) {
    const auto found = view_.members.find(machine_ranks.member);
    if (found == view_.members.end()) return true;
    const Member& member = found->second;
    const bool has_started = member.generation == assignment_.generation;
    const bool has_trouble =
        member.exit_reason.kind != ExitReason::Kind::none || member.pids.empty();
    if (has_started && has_trouble && !member.exit_reason.is_orderly()) return true;
    all_ended = all_ended && has_started && member.pids.empty();
  }
  return all_ended;
}

void Leader::on_straggler(const Straggler& straggler) {
  if (current_.phase != RunPhase::train || !current_.eviction.member.empty()) return;
  for (const MachineRanks& machine_ranks : assignment_.machines) {
    const int worker = straggler.rank - machine_ranks.first_rank;
    if (worker < 0 || worker >= machine_ranks.workers) continue;
    const int workers_left =
        workers_without_one(candidates(), machine_ranks.member, current_, rules_, io_.leader_io);
    if (straggler.slowdown * workers_left < kMinEvictionSpeedup * assignment_.workers()) return;
    eviction_ = Eviction{.member = machine_ranks.member,
                         .worker = worker,
                         .reason = fmt::format("worker {} takes {:.1f} times as long as the others",
                                               straggler.rank, straggler.slowness)};
  }
}

std::string Leader::request(const OwnerRequest& request) {
  for (const auto& [id, member] : view_.members) {
    if (request.budget_w > 0 && !member.measures_power)
      return fmt::format("{} has no power sensor. `grappe doctor` there says why", member.host);
  }
  if (request.kind == OwnerRequest::Kind::resize) {
    if (request.workers < rules_.min_workers)
      return fmt::format("the run cannot have fewer workers than cluster.min_workers, {}",
                         rules_.min_workers);
    if (request.workers == current_.failed_resize.workers) {
      const FailedResize failed = std::exchange(current_.failed_resize, {});
      return fmt::format("the run could not start with {}, and is back at its old size: {}",
                         count_of(request.workers, "worker"), failed.reason);
    }
    Directive constraints = current_;
    constraints.workers = request.workers;
    const ProposedRanks proposal = assign_ranks(candidates(), constraints, rules_, io_.leader_io);
    const auto has_evicted_devices = [](const auto& entry) {
      return !entry.second.evicted_devices.empty();
    };
    if (proposal.workers != request.workers &&
        std::ranges::any_of(view_.members, has_evicted_devices)) {
      requests_.push_back({OwnerRequest::Kind::readmit});  // the owner repeats the resize
      return "";
    }
    if (proposal.workers != request.workers)
      return fmt::format("the run cannot have {}: {}", count_of(request.workers, "worker"),
                         proposal.planned.objection);
  }
  requests_.push_back(request);
  return "";
}

// Returns whether it has published a new directive.
bool Leader::take_requests() {
  const std::vector<std::string> unfit =
      unfit_detector_.find_unfit(view_, current_.phase == RunPhase::train, now_s_);
  if (requests_.empty() && !eviction_ && unfit == current_.unfit) return false;
  Directive next = current_;
  next.unfit = unfit;
  if (eviction_) next.eviction = *eviction_;
  eviction_.reset();
  std::erase_if(next.drained, [&](const std::string& id) { return !view_.members.contains(id); });
  const std::vector<OwnerRequest> requests = std::exchange(requests_, {});
  for (const auto& [kind, workers, host, budget_w] : requests) {
    if (kind == OwnerRequest::Kind::stop) next.stops = true;
    if (kind == OwnerRequest::Kind::resize) next.workers = workers;
    if (kind == OwnerRequest::Kind::readmit) ++next.readmissions;
    if (kind == OwnerRequest::Kind::power) next.budget_w = budget_w;
    for (const auto& [id, member] : view_.members) {
      if (kind == OwnerRequest::Kind::drain && member.host == host &&
          std::ranges::count(next.drained, id) == 0)
        next.drained.push_back(id);
    }
    has_new_requests_ = true;
  }
  publish(std::move(next));
  return true;
}

void Leader::consider_change() {
  if (take_requests()) return;

  const int offer = total_offered_workers(candidates());
  if (offer != considered_offer_ && !offer_changed_s_) offer_changed_s_ = now_s_;
  const bool has_gathered = offer_changed_s_ && now_s_ - *offer_changed_s_ >= kGatherSeconds;
  if (!has_new_requests_ && !has_gathered) return;
  has_new_requests_ = false;
  considered_offer_ = offer;
  offer_changed_s_.reset();

  const int workers = assign_ranks(candidates(), current_, rules_, io_.leader_io).workers;
  if (current_.phase == RunPhase::wait) {
    const auto stays = [](const Member* member) { return member->leaving == Leaving::no; };
    if (workers > 0 || current_.stops || std::ranges::none_of(all_members(), stays)) halt();
  } else if (current_.stops || workers != assignment_.workers()) {
    io_.worker_group.pause(current_.stops);
  }
}

void Leader::await_halt() {
  // A member that could not reach an earlier leader has yet to try this one.
  const auto has_halted = [&](const Member* member) {
    return member->halted_for == current_.generation &&
           (member->cut_from.empty() || member->cut_from == self_);
  };
  const auto found = view_.members.find(self_);
  if (found == view_.members.end() || !has_halted(&found->second)) return;
  const Member& self = found->second;
  if (!self.can_lead() && has_successor()) return;  // its agent resigns
  if (self.problems.contains(Outage::directory) || now_s_ < retry_s_) return;
  Members halted = all_members();
  const size_t not_halted = std::erase_if(halted, std::not_fn(has_halted));
  if (not_halted > 0 && now_s_ - halted_s_ < timeout::kWaitForHalt * rules_.timeout_s) return;

  try {
    decide(halted);
    failed_decisions_ = 0;
    problem_.clear();
  } catch (const Superseded& later) {
    halt(later.generation);
  } catch (const RunError&) {
    throw;
  } catch (const std::exception& error) {
    if (std::ranges::none_of(halted, &Member::has_served)) throw;  // there is nothing to lose
    const auto holds_nothing = [](const Member* member) { return member->snapshots.empty(); };
    const bool is_bad_input =
        dynamic_cast<const InputError*>(&error) != nullptr && !is_storage_error(error);
    if (is_bad_input && failed_decisions_ > rules_.max_restarts &&
        std::ranges::all_of(halted, holds_nothing))
      throw;
    problem_ = error.what();
    ++failed_decisions_;
    retry_s_ = now_s_ + backoff_seconds(failed_decisions_, rules_.timeout_s);
  }
}

void Leader::decide(const Members& halted) {
  if (!claim_) claim_ = io_.leader_io.claim(current_.generation);
  GenerationDecision decision({.id = self_, .rules = rules_, .leader_io = io_.leader_io}, current_,
                              *claim_, halted, claim_->previous.generation == ended_);
  if (decision.is_too_early(now_s_ - halted_s_, now_s_ < rejoin_until_s_)) return;
  assignment_ = decision.carry_out();
  considered_offer_ = decision.offered_workers();
  publish(assignment_.directive);
}

}  // namespace grappe
