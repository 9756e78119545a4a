// Periodic snapshots alternate between two buffers, and are filled and replicated on other threads.
#include "train/snapshotter.h"

namespace grappe {
namespace {

constexpr double kMinSnapshotIntervalSeconds = 0.1;

}  // namespace

Snapshotter::Snapshotter(Worker& worker, const WorkerTask& task, AgentClient& agent)
    : worker_(worker), task_(task), agent_(agent), step_(task.step) {}

void Snapshotter::enter(StateStatus status) {
  const std::scoped_lock lock(mutex_);
  if (status_ == StateStatus::interrupted) throw PeerError("the generation has ended");
  status_ = status;
}

void Snapshotter::on_loaded() {
  worker_.synchronize();
  enter(StateStatus::consistent);
  // Older snapshots only help until this generation has its own, which a lone worker never does.
  if (!task_.plan.takes_snapshots)
    agent_.drop_snapshots_before({.generation = task_.generation, .is_verified = true});
}

void Snapshotter::record(const StepMetrics& metrics) {
  step_ = metrics.step;
  recent_.at(step_ % std::ssize(recent_)) = metrics;
}

void Snapshotter::apply(const std::function<StepMetrics()>& update) {
  status_ = StateStatus::inconsistent;
  record(update());
  worker_.device().mark_idle();
  status_ = StateStatus::consistent;
}

void Snapshotter::commit(const std::function<void()>& vote,
                         const std::function<StepMetrics()>& update) {
  await_snapshot();
  enter(StateStatus::in_vote);
  try {
    vote();
  } catch (const PeerError&) {
    const std::scoped_lock lock(mutex_);
    status_ = StateStatus::consistent;
    if (task_.plan.has_room_for_snapshot) {
      take_just_in_time_snapshot([] {});
      apply(update);
    }
    throw;
  }
  const std::scoped_lock lock(mutex_);
  apply(update);
}

void Snapshotter::change(const std::function<StepMetrics()>& update) {
  await_snapshot();
  enter(StateStatus::inconsistent);
  record(update());
  worker_.synchronize();
  enter(StateStatus::consistent);
}

bool Snapshotter::is_ready_for_snapshot() {
  if (!task_.plan.takes_snapshots) return false;
  if (replicating_.valid()) {
    if (replicating_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    try {
      snapshot_cost_s_ = replicating_.get();
    } catch (const PeerError&) {
      snapshots_[0].reset();  // the other machine may still be reading it
    }
  }
  // Copying and replicating count in full, though they overlap with the steps.
  return !last_snapshot_ ||
         since_snapshot_.seconds() >=
             std::max(kMinSnapshotIntervalSeconds, snapshot_cost_s_ / kSnapshotTimeFraction);
}

void Snapshotter::take_snapshot(bool is_verified) {
  // Pinning needs an idle device. Both can take long, so they come before the lock.
  worker_.synchronize();
  // All ranks were ready, so the last snapshot is complete and replicated, and the buffer of the
  // one before is free.
  if (last_snapshot_) agent_.drop_snapshots_before(*last_snapshot_);
  if (last_snapshot_ && last_snapshot_->is_verified) std::swap(snapshots_[0], verified_snapshot_);
  std::swap(snapshots_[0], snapshots_[1]);
  if (!snapshots_[0]) {
    snapshots_[0] = std::make_unique<SnapshotBuffer>(worker_.state_parts(false));
    worker_.heartbeat().waiting([&] { snapshots_[0]->pin(worker_.device()); });
  }

  const std::scoped_lock lock(mutex_);
  if (status_ != StateStatus::consistent) return;
  since_snapshot_ = {};
  last_snapshot_ = SnapshotId{.generation = task_.generation,
                              .step = step_,
                              .is_just_in_time = false,
                              .parts = worker_.layout().workers(),
                              .is_verified = is_verified};
  const SnapshotPartId name{*last_snapshot_, worker_.rank()};
  SnapshotBuffer& buffer = *snapshots_[0];
  copying_ = std::async(std::launch::async, [this, name, &buffer, recent = recent_] {
    buffer.fill(recent, [] {});
    agent_.keep(name, buffer.file());
  });
  replicating_ = std::async(std::launch::async, [this, name, bytes = buffer.file().size(),
                                                 copying = copying_, age = since_snapshot_] {
    copying.get();
    agent_.replicate(name, bytes);
    return age.seconds();
  });
  // On a CPU, the next step would only compete with the snapshot for cores.
  if (!worker_.is_asynchronous()) await_snapshot();
}

void Snapshotter::await_snapshot() {
  if (!copying_.valid()) return;
  worker_.heartbeat().waiting([&] {
    const std::shared_future<void> copying = std::exchange(copying_, {});
    copying.get();
  });
}

// Replicas hold the same state, so any one of them can supply a part.
void Snapshotter::take_just_in_time_snapshot(const std::function<void()>& on_progress) {
  const Layout& layout = worker_.layout();
  const int parts = layout.workers() / layout.mesh.dp_replicate;
  SnapshotBuffer buffer(worker_.state_parts(true));
  buffer.fill(recent_, on_progress);
  const SnapshotId id{
      .generation = task_.generation, .step = step_, .is_just_in_time = true, .parts = parts};
  agent_.keep({.set = id, .part = worker_.rank() % parts}, buffer.file());
}

bool Snapshotter::interrupt(const std::function<void()>& on_progress) {
  // Uses the system clock, since ThreadSanitizer misses a lock that is timed by the steady clock.
  const std::unique_lock lock(mutex_,
                              std::chrono::system_clock::now() + std::chrono::milliseconds(20));
  if (!lock) return false;
  if (status_ == StateStatus::in_vote) {
    worker_.everyone().abort();
    return false;
  }
  const StateStatus before = std::exchange(status_, StateStatus::interrupted);
  if (before == StateStatus::consistent && task_.plan.has_room_for_snapshot) {
    // The driver can hold a copy up behind a collective that waits for a lost peer.
    worker_.abort_transfers();
    take_just_in_time_snapshot(on_progress);
  }
  return true;
}

}  // namespace grappe
