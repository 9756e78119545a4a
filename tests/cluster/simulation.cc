// A seeded discrete-event loop injects the faults, and checks safety at every load and commit.
#include "cluster/simulated_machine.h"

#include <algorithm>

namespace grappe::test {
namespace {

constexpr int64_t kSnapshotEvery = 3;
constexpr int64_t kAuditEvery = 5 * kSnapshotEvery;
constexpr int64_t kCheckpointEvery = 40;
constexpr StateId kWrong = StateId{1} << 63;  // marks a corrupt state, and all that follow from it

}  // namespace

Simulation::Simulation(uint64_t seed, CoordinatorSettings rules)
    : dice_(seed), rules_(std::move(rules)) {
  expire_leases();
}

Simulation::~Simulation() = default;

void Simulation::after(double seconds, std::function<void()> happen) {
  // In whole microseconds, so that what is put off to one moment stays in order.
  events_.push(
      {std::ceil((now_s_ + seconds) * 1e6 - 1e-3) / 1e6, events_made_++, std::move(happen)});
}

double Simulation::delay_s() {
  return dice_.between(0, 49) == 0 ? dice_.between(50, 1500) * 1e-3 : dice_.between(1, 10) * 1e-3;
}

void Simulation::run_for(double seconds) {
  const double end_s = now_s_ + seconds;
  while (events_.top().time_s <= end_s) {
    const Event event = events_.top();
    events_.pop();
    now_s_ = event.time_s;
    event.happen();
  }
  now_s_ = end_s;
}

void Simulation::add_machine(int workers) {
  const std::string id = fmt::format("m{:05}", machines_.size());
  Machine& machine = machines_.emplace_back(*this, Member{id, id, id, workers, workers, 1000});
  alive_[id] = &machine;
  machine.begin();
}

std::string Simulation::describe() const {
  std::string text = store_.leader + " leads: " + encode(store_.directive.value_or(Directive()));
  for (const auto& [id, member] : store_.members) text += "\n" + encode(member);
  return text;
}

size_t Simulation::machines_alive() const { return alive_.size(); }

Simulation::Machine* Simulation::alive(size_t index) {
  if (alive_.empty()) return nullptr;
  return std::next(alive_.begin(), static_cast<int64_t>(index % alive_.size()))->second;
}

void Simulation::crash_worker(size_t machine) {
  Machine* victim = alive(machine);
  if (victim != nullptr && !victim->ranks.empty())
    victim->end_worker(*victim->ranks.rbegin(), {ExitReason::Kind::crashed, "a worker crashed"});
}

void Simulation::crash_machine(size_t machine) {
  if (Machine* victim = alive(machine)) victim->die();
}

std::string Simulation::request(const OwnerRequest& request) {
  const auto found = alive_.find(store_.leader);
  if (found == alive_.end() || found->second->agent().leader() == nullptr) return "";
  return found->second->agent().leader()->request(request);
}

std::vector<Simulation::Machine*> Simulation::chosen(std::optional<size_t> machine) {
  std::vector<Machine*> machines;
  for (const auto& [id, each] : alive_) {
    if (!machine || each == alive(*machine)) machines.push_back(each);
  }
  return machines;
}

void Simulation::take_directory_away(double seconds, std::optional<size_t> machine) {
  for (Machine* each : chosen(machine)) each->directory_away_until_s = now_s_ + seconds;
}

void Simulation::cut_from_peers(double seconds, std::optional<size_t> machine) {
  for (Machine* each : chosen(machine)) each->apart_until_s = now_s_ + seconds;
}

void Simulation::pull_all_cables(double seconds) {
  for (Machine* each : chosen({}))
    each->cut_until_s = now_s_ + seconds + dice_.between(0, 10) * 0.1;
}

// The store is down meanwhile, for longer than any write is in flight.
void Simulation::wipe_store() {
  store_down_until_s_ = std::max(store_down_until_s_, now_s_ + 2);
  store_ = {.has_members = true};
  revision_ = 0;
  lease_ends_s_.clear();
  for (Machine* each : chosen({})) each->lose_watch();
}

void Simulation::report_straggler(const Straggler& straggler) {
  if (const auto found = alive_.find(store_.leader); found != alive_.end())
    found->second->agent().on_straggler(straggler);
}

void Simulation::corrupt() {
  if (!generations_.empty()) generations_.rbegin()->second->is_corrupt = true;
}

bool Simulation::has_wrong_steps() const {
  return std::ranges::any_of(log_, [](StateId state) { return (state & kWrong) != 0; });
}

void Simulation::strike_at_random() {
  const size_t index = dice_.between(0, 1 << 20);
  const auto leader = alive_.find(store_.leader);
  Machine* victim =
      leader != alive_.end() && dice_.between(0, 3) == 0 ? leader->second : alive(index);
  if (victim == nullptr) return;
  const double until_s = std::round(now_s_ * 10 + dice_.between(2, 80)) / 10;
  const double long_s = dice_.flip() ? until_s - now_s_ : dice_.between(5, 40);
  const std::optional<size_t> some = dice_.flip() ? std::optional(index) : std::nullopt;
  switch (dice_.between(0, 22)) {
    case 0: return victim->die();
    case 1:
    case 2: victim->frozen_until_s = std::max(victim->frozen_until_s, until_s); return;
    case 3:
    case 4: victim->cut_until_s = until_s; return;
    case 5: store_down_until_s_ = until_s; return;
    case 6: return victim->agent().on_signal();
    case 7: request({OwnerRequest::Kind::drain, 0, victim->id()}); return;
    case 8: request({OwnerRequest::Kind::resize, dice_.between(1, 9)}); return;
    case 9: return victim->lose_device();
    case 10: return report_straggler({dice_.between(0, 3), 10, 10});
    case 11: return corrupt();
    case 12: return take_directory_away(long_s, some);
    case 13: return cut_from_peers(long_s, some);
    case 14: return pull_all_cables(long_s);
    case 15: return fill_disk(long_s);
    case 16: return fill_store(long_s);
    case 17: return wipe_store();
    case 18: victim->cannot_start_until_s = until_s; return;
    default: return crash_worker(index);
  }
}

void Simulation::broadcast(const StoreUpdate& update) {
  update.apply_to(store_);
  if (update.members.empty()) {
    for (const auto& [id, machine] : alive_) machine->hear(update);
  } else if (const auto leader = alive_.find(store_.leader); leader != alive_.end()) {
    leader->second->hear(update);
  }
}

void Simulation::drop_member(const std::string& id) {
  if (store_.leader == id) broadcast({.leader = StoreUpdate::Leader()});
  broadcast({.members = {{id, std::nullopt}}});
  lease_ends_s_.erase(id);
}

// As etcd does, a store that has been down gives all leases their full time again.
void Simulation::expire_leases() {
  after(0.5, [this] { expire_leases(); });
  std::vector<std::string> ended;
  for (auto& [id, end_s] : lease_ends_s_) {
    if (!store_is_up()) end_s = store_down_until_s_ + rules_.timeout_s;
    if (end_s < now_s_) ended.push_back(id);
  }
  for (const std::string& id : ended) drop_member(id);
}

void Simulation::end_all(Generation& generation, const ExitReason& exit_reason) {
  for (const auto& [id, entry] : generation.started) {
    if (entry.first->runs(generation)) entry.first->end_workers(exit_reason);
  }
}

void Simulation::advance(const std::shared_ptr<Generation>& generation) {
  const RankAssignment& assignment = generation->assignment;
  bool is_whole = generation->started.size() == assignment.machines.size();
  bool has_lost_some = false;
  std::vector<Machine*> running;
  for (const auto& [id, entry] : generation->started) {
    Machine& machine = *entry.first;
    const bool is_alone = assignment.machines.size() == 1 && !machine.is_frozen();
    is_whole = is_whole && machine.runs(*generation) && (is_alone || machine.reaches_peers());
    has_lost_some |= !is_alone && now_s_ < machine.apart_until_s && dice_.between(0, 19) == 0;
    has_lost_some |= !machine.runs(*generation);
    if (machine.runs(*generation)) running.push_back(&machine);
  }
  if (running.empty() && generation->started.size() == assignment.machines.size()) return;
  if (running.empty() && holder_ != assignment.generation) return;
  after(kStepSeconds, [this, generation] { advance(generation); });

  // Some workers notice a lost peer. The others hang until they are interrupted.
  for (Machine* machine : running) {
    if (has_lost_some && machine->is_reachable() && dice_.flip())
      machine->end_workers({ExitReason::Kind::lost_peer, "a peer is lost"});
  }
  if (!is_whole) return;
  if (generation->awaits_save) return finish(*generation);
  if (generation->is_loaded) return commit_step(*generation);
  if (!assignment.plan.empty() && assignment.workers() == failing_size_)
    return end_all(*generation, {ExitReason::Kind::crashed, "out of memory"});
  if (!running.front()->has_directory())
    return end_all(*generation, {ExitReason::Kind::no_storage, "cannot read the rank assignment"});
  if (!load(*generation)) {
    ++failed_loads_;
    return end_all(*generation, {ExitReason::Kind::lost_peer, "cannot load"});
  }
  if (!assignment.plan.empty()) {
    Machine& first = *generation->started.at(assignment.machines[0].member).first;
    first.agent().on_loaded();
    generation->is_loaded = true;
    generation->awaits_save = generation->step == rules_.steps;
    return;
  }
  end_all(*generation, save(*generation) ? ExitReason{ExitReason::Kind::paused}
                                         : ExitReason{ExitReason::Kind::no_storage, "cannot save"});
}

void Simulation::finish(Generation& generation) {
  if (!save(generation)) return;
  end_all(generation, {generation.step == rules_.steps ? ExitReason::Kind::finished
                                                       : ExitReason::Kind::paused});
}

bool Simulation::load(Generation& generation) {
  const RankAssignment& assignment = generation.assignment;
  if (holder_ != assignment.generation) return false;
  generation.step = assignment.step;
  generation.state = saved_state_;
  if (assignment.source.parts == 0 && assignment.step != saved_step_)
    fail("step {} has no source", assignment.step);
  for (int part = 0; part < assignment.source.parts; ++part) {
    const std::vector<std::string>& holders = assignment.holders.at(part).addresses;
    const auto holder = std::ranges::find_if(holders, [&](const std::string& id) {
      if (assignment.machines.size() == 1 && id == assignment.machines[0].member) return true;
      return alive_.contains(id) && alive_[id]->reaches_peers();
    });
    if (holder == holders.end()) return false;
    const std::map<SnapshotPartId, StateId>& snapshot_store = alive_[*holder]->snapshot_store;
    if (!snapshot_store.contains({assignment.source, part}))
      fail("{} has dropped a copy that is needed", *holder);
    generation.state = snapshot_store.at({assignment.source, part});
  }
  if (assignment.step < saved_step_) fail("the run goes back behind its checkpoint");
  // A step that only a stale generation took has no line in the log, so loading its snapshot adds
  // one.
  if (assignment.step > std::ssize(log_)) {
    log_.resize(assignment.step);
    log_.back() = generation.state;
  }
  if (assignment.step > 0 && log_[assignment.step - 1] != 0 &&
      log_[assignment.step - 1] != generation.state)
    fail("generation {} starts from a step {} that was rolled back", assignment.generation,
         assignment.step);
  steps_lost_ += std::ssize(log_) - assignment.step;
  log_.resize(assignment.step);
  generation.log_identity = log_identity_;
  return true;
}

void Simulation::commit_step(Generation& generation) {
  const RankAssignment& assignment = generation.assignment;
  ++generation.step;
  generation.state = (generation.state * 1'000'003 + assignment.generation) % kWrong +
                     (generation.is_corrupt ? kWrong : generation.state & kWrong);
  if (generation.log_identity == log_identity_) {
    if (holder_ != assignment.generation)
      fail("generations {} and {} are both live", assignment.generation, holder_);
    if (generation.step != std::ssize(log_) + 1)
      fail("step {} is committed after step {}", generation.step, log_.size());
    log_.push_back(generation.state);
  }
  const bool is_last = generation.step == rules_.steps;
  const bool saves = is_last || generation.saves || generation.step % kCheckpointEvery == 0;
  const bool audits = saves || generation.step % kAuditEvery == 0;
  if (audits && generation.is_corrupt)
    return end_all(generation, {ExitReason::Kind::corrupt, "wrong"});
  generation.awaits_save = is_last || generation.saves;
  if (generation.awaits_save) return finish(generation);
  if (saves) save(generation);
  if (generation.pauses) return end_all(generation, {ExitReason::Kind::paused});
  if (generation.step % kSnapshotEvery != 0 || assignment.workers() == 1) return;

  const SnapshotId set{assignment.generation, generation.step, false, assignment.workers(), audits};
  const SnapshotId oldest = std::exchange(generation.last_snapshot, set).value_or(SnapshotId());
  for (size_t i = 0; i < assignment.machines.size(); ++i) {
    auto& snapshot_store =
        generation.started.at(assignment.machines[i].member).first->snapshot_store;
    std::erase_if(snapshot_store, [&](const auto& entry) {
      return entry.first.set < oldest && (oldest.is_verified || !entry.first.set.is_verified);
    });
    for (const MachineRanks& machine_ranks :
         {assignment.machines[i], assignment.machines[(i + 1) % assignment.machines.size()]}) {
      for (int rank = 0; rank < machine_ranks.workers; ++rank)
        snapshot_store[{set, machine_ranks.first_rank + rank}] = generation.state;
    }
  }
}

bool Simulation::save(Generation& generation) {
  bool is_saved = holder_ == generation.assignment.generation;
  for (const auto& [id, entry] : generation.started) {
    entry.first->has_failed_to_save = !entry.first->can_write();
    is_saved = is_saved && entry.first->can_write();
  }
  if (!is_saved) return false;
  saved_step_ = generation.step;
  saved_state_ = generation.state;
  return true;
}

}  // namespace grappe::test
