// Store writes and updates are delayed events, which a fault can drop or hold back.
#include "cluster/simulated_machine.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace grappe::test {
namespace {

int64_t bytes_of(const Member& member) { return 200 + 80 * std::ssize(member.snapshots); }

int64_t bytes_of(const StoreUpdate& update) {
  int64_t bytes = 100;
  if (update.directive && update.directive->value)
    bytes += std::ssize(encode(*update.directive->value));
  for (const auto& [id, member] : update.members) bytes += member ? bytes_of(*member) : 0;
  return bytes;
}

}  // namespace

Simulation::Machine::Machine(Simulation& world, const Member& self)
    : world_(world),
      agent_(self, world.rules_, {*this, *this, *this}),
      record_(self),
      devices_(self.workers) {}

void Simulation::Machine::later(double seconds, const std::function<void()>& happen) {
  world_.after(seconds, [this, happen] {
    if (!is_alive) return;
    // Frozen events keep their order, since they are put off to one moment.
    if (is_frozen()) return later(frozen_until_s - world_.now_s_, happen);
    happen();
    tick();
  });
}

void Simulation::Machine::begin() {
  later(0, [this] { beat(); });
}

void Simulation::Machine::tick() {
  if (!is_alive) return;
  try {
    agent_.tick(world_.now_s_);
  } catch (const StorageFault&) {
    EXPECT_FALSE(agent_.self().has_served) << "an outage has ended a run that had begun";
    return die();
  }
  if (!agent_.outcome()) return;
  world_.exits_.push_back(agent_.outcome()->code);
  if (is_reachable() && world_.store_is_up()) world_.drop_member(id());
  die();
}

void Simulation::Machine::die() {
  is_alive = false;
  ranks.clear();
  world_.alive_.erase(id());
  if (agent_.outcome() && agent_.outcome()->code == ExitCode::done) return;
  world_.after(world_.dice_.between(1, 4),
               [&world = world_, workers = devices_] { world.add_machine(workers); });
}

// Does what the real store's threads do: renews the lease, registers again, and restarts the watch.
void Simulation::Machine::beat() {
  later(0.1, [this] { beat(); });
  if (!ranks.empty() && generation_->assignment.generation != world_.holder_ &&
      world_.dice_.between(0, 9) == 0)
    interrupt();
  if (world_.dice_.between(0, 4) == 0) probe();
  if (!is_reachable() || !world_.store_is_up()) return;
  if (!world_.lease_ends_s_.contains(id())) {
    if (std::exchange(has_enrolled_, true)) agent_.on_store_update({.has_rejoined = true});
    if (!world_.store_takes_writes()) return;
    stored_version_ = record_version_;
    world_.broadcast({.members = {{id(), record_}}});
  }
  world_.lease_ends_s_[id()] = world_.now_s_ + world_.rules_.timeout_s;
  if (stored_version_ < record_version_ && world_.dice_.between(0, 4) == 0) send_record();
  if (!is_watching_) watch_anew();
}

void Simulation::Machine::probe() {
  const StoreView& view = agent_.view();
  const bool is_in_doubt = !cut_from_.empty() || (view.directive && view.directive->attempts > 0 &&
                                                  view.directive->phase != RunPhase::train);
  if (view.leader == id()) {
    cut_from_.clear();
  } else if (is_in_doubt && !view.leader.empty()) {
    const auto leader = world_.alive_.find(view.leader);
    const bool reaches =
        leader != world_.alive_.end() && leader->second->reaches_peers() && reaches_peers();
    cut_from_ = reaches ? "" : view.leader;
    if (reaches) agent_.on_leader_reached();
  }
  Problems problems;
  if (!has_directory()) problems[Outage::directory] = "the directory is away";
  if (has_failed_to_save) problems[Outage::checkpoint] = "a save has failed";
  if (!cut_from_.empty()) problems[Outage::network] = "the leader is out of reach";
  if (!is_reachable() || !world_.store_takes_writes()) problems[Outage::store] = "it is silent";
  agent_.on_problems(problems, cut_from_);
}

void Simulation::Machine::require_storage() const {
  if (!can_write()) raise_file_error("write", "the run directory", ENOSPC);
}

void Simulation::Machine::watch_anew() {
  const StoreView& store = world_.store_;
  is_watching_ = true;
  watches_members_ = store.leader == id();
  StoreUpdate whole{true,
                    watches_members_,
                    {{store.leader, store.term}},
                    {{store.directive, store.directive_revision}}};
  if (watches_members_) whole.members.insert(store.members.begin(), store.members.end());
  hear(whole);
}

void Simulation::Machine::hear(const StoreUpdate& update) {
  is_watching_ = is_watching_ && is_reachable();
  if (!is_watching_ || (!update.is_whole && !update.members.empty() && !watches_members_)) return;
  world_.store_bytes_ += bytes_of(update);
  last_update_s_ = std::max(last_update_s_ + 1e-6, world_.now_s_ + world_.delay_s());
  later(last_update_s_ - world_.now_s_, [this, update] { agent_.on_store_update(update); });
  if (update.leader && (update.leader->id == id()) != watches_members_) watch_anew();
}

// A write that is on its way lands even if its sender has died, and may overtake others.
void Simulation::Machine::write(int64_t bytes, const std::function<void()>& apply) {
  world_.store_bytes_ += bytes;
  if (!is_reachable()) return;
  world_.after(world_.delay_s(), [this, apply] {
    if (world_.store_takes_writes()) apply();
  });
}

void Simulation::Machine::report(const Member& self) {
  record_ = self;
  ++record_version_;
  send_record();
}

void Simulation::Machine::send_record() {
  write(bytes_of(record_), [this, record = record_, version = record_version_] {
    if (!world_.lease_ends_s_.contains(id()) || version <= stored_version_) return;
    stored_version_ = version;
    world_.broadcast({.members = {{id(), record}}});
  });
}

void Simulation::Machine::campaign() {
  write(100, [this] {
    if (world_.store_.leader.empty() && world_.lease_ends_s_.contains(id()))
      world_.broadcast({.leader = {{id(), ++world_.revision_}}});
  });
}

void Simulation::Machine::resign(int64_t term) {
  write(100, [this, term] {
    if (world_.store_.term == term) world_.broadcast({.leader = StoreUpdate::Leader()});
  });
}

void Simulation::Machine::publish(const Directive& directive, int64_t term, int64_t over_revision) {
  write(std::ssize(encode(directive)), [this, directive, term, over_revision] {
    const StoreView& store = world_.store_;
    if (store.term != term || store.leader != id() || store.directive_revision != over_revision)
      return;
    if (store.directive && directive.generation < store.directive->generation)
      fail("generation {} follows {}", directive.generation, store.directive->generation);
    world_.broadcast({.directive = {{directive, ++world_.revision_}}});
  });
}

bool Simulation::Machine::runs(const Generation& generation) const {
  return generation_.get() == &generation &&
         std::ssize(ranks) == generation.started.at(id()).second;
}

std::vector<int> Simulation::Machine::start(int64_t generation) {
  EXPECT_TRUE(ranks.empty()) << id() << " would run two generations at once";
  if (!has_directory()) require_storage();
  if (world_.holder_ != generation || world_.assignment_.generation != generation) return {};
  const MachineRanks* machine_ranks = world_.assignment_.ranks_of(id());
  if (machine_ranks == nullptr) return {};
  if (!world_.assignment_.plan.empty() && machine_ranks->workers > devices_ - faulty_ - evicted_)
    return {};
  if (world_.now_s_ < cannot_start_until_s) fail("there are too many processes");
  has_failed_to_save = false;
  std::shared_ptr<Generation>& shared = world_.generations_[generation];
  if (!shared) {
    shared = std::make_shared<Generation>(Generation{world_.assignment_});
    world_.after(world_.load_s_, [&world = world_, shared] { world.advance(shared); });
  }
  generation_ = shared;
  generation_->started[id()] = {this, machine_ranks->workers};
  for (int i = 0; i < machine_ranks->workers; ++i) ranks.insert(machine_ranks->first_rank + i);
  return {ranks.begin(), ranks.end()};
}

void Simulation::Machine::pause(bool saves) {
  if (ranks.empty()) return;
  generation_->pauses = true;
  generation_->saves |= saves;
}

void Simulation::Machine::tell_offer(DeviceEvent::Kind kind) {
  later(0, [this, kind] {
    const int usable = devices_ - faulty_ - evicted_;
    agent_.on_offer({usable, usable, faulty_ == devices_, {{kind, "a device", "a reason"}}});
  });
}

// The owner clears the device from quarantine a little later.
void Simulation::Machine::lose_device() {
  if (ranks.empty() || faulty_ + evicted_ == devices_) return;
  ++faulty_;
  tell_offer(DeviceEvent::Kind::quarantined);
  end_worker(*ranks.rbegin(), {ExitReason::Kind::crashed, "a device is faulty"});
  later(5, [this] {
    --faulty_;
    tell_offer(DeviceEvent::Kind::back);
  });
}

void Simulation::Machine::evict(int /*worker*/, const std::string& /*reason*/) {
  if (faulty_ + evicted_ == devices_) return;
  ++evicted_;
  tell_offer(DeviceEvent::Kind::evicted);
  pause(false);
}

void Simulation::Machine::readmit() {
  if (std::exchange(evicted_, 0) > 0) tell_offer(DeviceEvent::Kind::back);
}

void Simulation::Machine::interrupt() {
  later(world_.delay_s(), [this, generation = generation_] {
    if (generation == generation_) end_workers({ExitReason::Kind::interrupted});
  });
}

void Simulation::Machine::end_worker(int rank, const ExitReason& exit_reason) {
  const Generation& generation = *generation_;
  if (generation.is_loaded && (exit_reason.takes_snapshot() || exit_reason.is_orderly())) {
    const SnapshotId set{generation.assignment.generation, generation.step, true,
                         generation.parts()};
    snapshot_store[{set, rank % set.parts}] = generation.state;
  }
  ranks.erase(rank);
  later(world_.delay_s(), [this, exit_reason] { agent_.on_worker_ended(exit_reason); });
}

void Simulation::Machine::end_workers(const ExitReason& exit_reason) {
  while (!ranks.empty()) end_worker(*ranks.begin(), exit_reason);
}

std::vector<HeldSnapshot> Simulation::Machine::snapshots() {
  std::vector<HeldSnapshot> held;
  held.reserve(snapshot_store.size());
  for (const auto& [name, state] : snapshot_store) held.push_back({name, 1});
  return held;
}

void Simulation::Machine::keep_only(std::span<const SnapshotId> sets, int64_t generation) {
  std::erase_if(snapshot_store, [&](const auto& entry) {
    return entry.first.set.generation < generation &&
           std::ranges::count(sets, entry.first.set) == 0;
  });
}

// As in the real directory, a machine that takes over from itself does not replace the log.
LeaderIo::Claim Simulation::Machine::claim(int64_t generation) {
  if (!has_directory()) require_storage();
  if (world_.holder_ > generation || (world_.holder_ == generation && claimed_ != generation))
    throw Superseded{world_.holder_};
  world_.holder_ = claimed_ = generation;
  if (std::exchange(world_.log_writer_, id()) != id()) ++world_.log_identity_;
  require_storage();
  return {world_.assignment_, std::ssize(world_.log_), kStepSeconds, world_.saved_step_};
}

int64_t Simulation::Machine::saved_step(int64_t /*trusted_step*/) { return world_.saved_step_; }

void Simulation::Machine::post(const RankAssignment& assignment) {
  // A leader tries again after any other error.
  if (assignment.generation != claimed_) throw RunError("a rank assignment without a claim");
  if (!assignment.machines.empty() && assignment.machines[0].member != id())
    throw RunError("rank 0 is not the leader's");
  if (world_.holder_ != claimed_) throw Superseded{world_.holder_};
  require_storage();
  world_.assignment_ = assignment;
}

LeaderIo::Planned Simulation::Machine::plan(int64_t /*step*/, int workers,
                                            int64_t /*bytes_per_worker*/,
                                            const std::string& /*choices*/,
                                            bool /*may_override_degrees*/) {
  if (workers == 7) return {.objection = "no layout has seven"};
  return {"a plan", "choices"};
}

}  // namespace grappe::test
