#include "train/snapshotter.h"

namespace grappe {
namespace {

constexpr double kLeastSnapshotSeconds = 0.1;

}  // namespace

Snapshotter::Snapshotter(Worker& worker, const WorkerTask& task, AgentClient& agent)
    : worker_(worker), task_(task), agent_(agent), step_(task.step) {}

void Snapshotter::enter(Condition condition) {
  const std::scoped_lock lock(mutex_);
  if (condition_ == Condition::interrupted) throw PeerError("the generation has ended");
  condition_ = condition;
}

void Snapshotter::on_loaded() {
  worker_.synchronize();
  enter(Condition::whole);
  // Older copies only help until this generation has its own, which a lone worker never does.
  if (!task_.plan.takes_snapshots)
    agent_.forget_before({.generation = task_.generation, .is_verified = true});
}

void Snapshotter::record(const StepMetrics& metrics) {
  step_ = metrics.step;
  recent_.at(step_ % std::ssize(recent_)) = metrics;
}

void Snapshotter::apply(const std::function<StepMetrics()>& update) {
  condition_ = Condition::absent;
  record(update());
  worker_.device().mark_rest();
  condition_ = Condition::whole;
}

void Snapshotter::commit(const std::function<void()>& vote,
                         const std::function<StepMetrics()>& update) {
  await_snapshot();
  enter(Condition::in_vote);
  try {
    vote();
  } catch (const PeerError&) {
    const std::scoped_lock lock(mutex_);
    condition_ = Condition::whole;
    if (task_.plan.has_room_for_copy) {
      take_exit_snapshot([] {});
      apply(update);
    }
    throw;
  }
  const std::scoped_lock lock(mutex_);
  apply(update);
}

void Snapshotter::change(const std::function<StepMetrics()>& update) {
  await_snapshot();
  enter(Condition::absent);
  record(update());
  worker_.synchronize();
  enter(Condition::whole);
}

bool Snapshotter::is_ready_for_snapshot() {
  if (!task_.plan.takes_snapshots) return false;
  if (spreading_.valid()) {
    if (spreading_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    try {
      snapshot_cost_s_ = spreading_.get();
    } catch (const PeerError&) {
      snapshots_[0].reset();  // the other machine may still be reading it
    }
  }
  // Copying and spreading count in full, though they run beside the steps.
  return !last_snapshot_ || since_snapshot_.seconds() >=
                                std::max(kLeastSnapshotSeconds, snapshot_cost_s_ / kSnapshotShare);
}

void Snapshotter::take_snapshot(bool is_verified) {
  // Pinning needs an idle device. Both can take long, so they come before the lock.
  worker_.synchronize();
  // All were ready, so the last one is whole and spread, and the memory of the one before is free.
  if (last_snapshot_) agent_.forget_before(*last_snapshot_);
  if (last_snapshot_ && last_snapshot_->is_verified) std::swap(snapshots_[0], verified_snapshot_);
  std::swap(snapshots_[0], snapshots_[1]);
  if (!snapshots_[0]) {
    snapshots_[0] = std::make_unique<SnapshotBuffer>(worker_.state_parts(false));
    worker_.heartbeat().waiting([&] { snapshots_[0]->pin(worker_.device()); });
  }

  const std::scoped_lock lock(mutex_);
  if (condition_ != Condition::whole) return;
  since_snapshot_ = {};
  last_snapshot_ = {task_.generation, step_, false, worker_.layout().workers(), is_verified};
  const SnapshotPartId name{*last_snapshot_, worker_.rank()};
  SnapshotBuffer& copy = *snapshots_[0];
  copying_ = std::async(std::launch::async, [this, name, &copy, recent = recent_] {
    copy.fill(recent, [] {});
    agent_.keep(name, copy.file());
  });
  spreading_ = std::async(std::launch::async, [this, name, bytes = copy.file().size(),
                                               copying = copying_, age = since_snapshot_] {
    copying.get();
    agent_.spread(name, bytes);
    return age.seconds();
  });
  // A CPU's next step would only take the cores from the copy.
  if (!worker_.is_asynchronous()) await_snapshot();
}

void Snapshotter::await_snapshot() {
  if (copying_.valid()) worker_.heartbeat().waiting([&] { std::exchange(copying_, {}).get(); });
}

// Replicas hold the same state, so any one of them can supply a part.
void Snapshotter::take_exit_snapshot(const std::function<void()>& on_progress) {
  const Layout& layout = worker_.layout();
  const int parts = layout.workers() / layout.mesh.dp_replicate;
  SnapshotBuffer copy(worker_.state_parts(true));
  copy.fill(recent_, on_progress);
  agent_.keep({{task_.generation, step_, true, parts}, worker_.rank() % parts}, copy.file());
}

bool Snapshotter::interrupt(const std::function<void()>& on_progress) {
  // By the system's clock, since ThreadSanitizer does not see a lock that is timed by the steady
  // one.
  const std::unique_lock lock(mutex_,
                              std::chrono::system_clock::now() + std::chrono::milliseconds(20));
  if (!lock) return false;
  if (condition_ == Condition::in_vote) {
    worker_.everyone().abort();
    return false;
  }
  const Condition before = std::exchange(condition_, Condition::interrupted);
  if (before == Condition::whole && task_.plan.has_room_for_copy) {
    // The driver can hold a copy up behind a collective that waits for a lost peer.
    worker_.abort_transfers();
    take_exit_snapshot(on_progress);
  }
  return true;
}

}  // namespace grappe
