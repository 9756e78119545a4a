// Periodic snapshots take turns in a few buffers, and are filled and replicated on other threads.
#include "train/snapshotter.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr double kMinSnapshotIntervalSeconds = 0.1;

}  // namespace

Snapshotter::Snapshotter(Worker& worker, const WorkerTask& task, AgentClient& agent,
                         SharedState* shared_state, std::vector<InheritedMemory::Buffer> inherited)
    : worker_(worker),
      task_(task),
      agent_(agent),
      shared_state_(shared_state),
      step_(task.step),
      recent_(task.recent) {
  if (!task.plan.takes_snapshots) return;
  for (auto& [file, holds] : inherited) {
    Buffer& buffer = add_buffer(std::move(file));
    buffer.holds = holds;
    // With several machines, the replicas of those snapshots may have been lost.
    if (!holds || task.shares_directory) continue;
    const SnapshotTrailer& trailer = buffer.memory->trailer();
    snapshot_age_s_ = std::min(snapshot_age_s_, std::abs(unix_seconds() - trailer.time));
    snapshot_cost_s_ = trailer.cost_s;
  }
}

// Pinning needs an idle device.
Snapshotter::Buffer& Snapshotter::add_buffer(std::optional<File> earlier) {
  worker_.synchronize();
  return *worker_.heartbeat().waiting([&] {
    const auto memory =
        std::make_shared<SnapshotBuffer>(worker_.state_parts(false), std::move(earlier));
    memory->pin(worker_.device());
    agent_.share_buffer(memory->file());
    return &buffers_.emplace_back(Buffer{memory});
  });
}

// Once the last snapshot is complete.
Snapshotter::Buffer* Snapshotter::free_buffer() {
  const auto found = std::ranges::find_if(buffers_, [&](const Buffer& buffer) {
    const bool is_obsolete =
        !buffer.holds || (last_snapshot_ && buffer.holds->is_replaced_by(*last_snapshot_));
    return is_obsolete && buffer.memory.use_count() == 1;
  });
  return found == buffers_.end() ? nullptr : &*found;
}

void Snapshotter::seal(int64_t step) {
  if (shared_state_ != nullptr) shared_state_->trailer().seal(step);
}

void Snapshotter::enter(StateStatus status) {
  const std::scoped_lock lock(mutex_);
  if (status_ == StateStatus::interrupted) throw PeerError("the generation has ended");
  status_ = status;
}

void Snapshotter::on_loaded() {
  worker_.synchronize();
  // A run takes all its memory at its start, when a lack of it costs nothing.
  const bool is_first = task_.is_first && task_.plan.takes_snapshots;
  while (is_first && std::ssize(buffers_) < kSnapshotBuffers) add_buffer();
  if (shared_state_ != nullptr) shared_state_->trailer().recent = recent_;
  enter(StateStatus::consistent);
  seal(step_);
  // Older snapshots only help until this generation has its own, which a lone worker never does.
  if (!task_.plan.takes_snapshots)
    agent_.drop_snapshots_before({.generation = task_.generation, .is_verified = true});
}

void Snapshotter::record(const StepMetrics& metrics) {
  step_ = metrics.step;
  recent_.at(step_ % std::ssize(recent_)) = metrics;
  if (shared_state_ != nullptr)
    shared_state_->trailer().recent.at(step_ % std::ssize(recent_)) = metrics;
}

void Snapshotter::apply(const std::function<StepMetrics()>& update) {
  status_ = StateStatus::inconsistent;
  seal(kUnsealed);
  record(update());
  worker_.device().mark_idle();
  seal(step_);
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
  seal(kUnsealed);
  record(update());
  worker_.synchronize();
  seal(step_);
  enter(StateStatus::consistent);
}

// Where the state outlives its worker, snapshots are needed less often, and get half the time.
double Snapshotter::interval_s() const {
  const bool is_fallback = shared_state_ != nullptr && !task_.shares_directory;
  return std::max(kMinSnapshotIntervalSeconds,
                  snapshot_cost_s_ / kSnapshotTimeFraction * (is_fallback ? 2 : 1));
}

void Snapshotter::await_replication() {
  if (!replicating_.valid()) return;
  try {
    const double seconds = worker_.heartbeat().waiting([&] { return replicating_.get(); });
    // A GPU trains on meanwhile, but shares the network. On a CPU all of it takes cores.
    constexpr double kOverlappedShare = 0.02;
    snapshot_cost_s_ =
        worker_.is_asynchronous() ? stalled_s_ + kOverlappedShare * seconds : seconds;
  } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): the next snapshot tries again
  }
}

bool Snapshotter::is_ready_for_snapshot() {
  if (!task_.plan.takes_snapshots) return false;
  if (replicating_.valid() &&
      replicating_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return false;
  await_replication();
  const bool has_buffer =
      !last_snapshot_ || std::ssize(buffers_) < kSnapshotBuffers || free_buffer() != nullptr;
  return has_buffer && snapshot_age_s_ + since_snapshot_.seconds() >= interval_s();
}

Snapshotter::Taken Snapshotter::take_snapshot(bool is_verified) {
  await_snapshot();
  if (last_snapshot_ && last_snapshot_->step == step_ &&
      last_snapshot_->is_verified == is_verified) {
    return {std::ranges::find(buffers_, last_snapshot_, &Buffer::holds)->memory,
            std::async(std::launch::deferred, [] {})};
  }
  worker_.synchronize();
  // All ranks were ready, so the last snapshot is complete and replicated.
  Buffer* buffer = free_buffer();
  if (last_snapshot_) {
    agent_.drop_snapshots_before(*last_snapshot_);
    for (Buffer& each : buffers_) {
      if (each.holds && each.holds->is_replaced_by(*last_snapshot_)) each.holds.reset();
    }
  }
  if (buffer == nullptr) buffer = &add_buffer();  // which can take long, so before the lock

  const std::scoped_lock lock(mutex_);
  if (status_ != StateStatus::consistent) throw PeerError("the generation has ended");
  since_snapshot_ = {};
  snapshot_age_s_ = 0;
  stalled_s_ = 0;
  last_snapshot_ = SnapshotId{.generation = task_.generation,
                              .step = step_,
                              .is_just_in_time = false,
                              .parts = worker_.layout().workers(),
                              .is_verified = is_verified};
  buffer->holds = last_snapshot_;
  const SnapshotPartId name{*last_snapshot_, worker_.rank()};
  SnapshotBuffer& memory = *buffer->memory;
  memory.trailer().seal(kUnsealed);
  current_ = &memory;
  copying_ = std::async(std::launch::async, [this, name, &memory, recent = recent_] {
    memory.fill(name.set.step, recent, [] {});
    agent_.keep(name, memory.file());
  });
  replicating_ = std::async(std::launch::async, [this, name, bytes = memory.file().size(),
                                                 copying = copying_, age = since_snapshot_] {
    copying.get();
    agent_.replicate(name, bytes);
    return age.seconds();
  });
  Taken taken{buffer->memory, copying_};
  // On a CPU, the next step would only compete with the snapshot for cores.
  if (!worker_.is_asynchronous()) await_snapshot();
  return taken;
}

void Snapshotter::await_snapshot() {
  if (!copying_.valid()) return;
  const Stopwatch stopwatch;
  worker_.heartbeat().waiting([&] {
    const std::shared_future<void> copying = std::exchange(copying_, {});
    copying.get();
  });
  stalled_s_ = stopwatch.seconds();
}

// Replicas hold the same state, so any one of them can supply a part.
void Snapshotter::take_just_in_time_snapshot(const std::function<void()>& on_progress) {
  const Layout& layout = worker_.layout();
  const int parts = layout.workers() / layout.mesh.dp_replicate;
  const SnapshotPartId name{
      {.generation = task_.generation, .step = step_, .is_just_in_time = true, .parts = parts},
      worker_.rank() % parts};
  // Without replicas, a periodic snapshot of this step has the same slices.
  if (parts == layout.workers() && current_ != nullptr && sealed_step(current_->file()) == step_)
    return agent_.keep(name, current_->file());
  SnapshotBuffer buffer(worker_.state_parts(true));
  buffer.fill(step_, recent_, on_progress);
  agent_.keep(name, buffer.file());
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
  if (before == StateStatus::consistent && shared_state_ == nullptr &&
      task_.plan.has_room_for_snapshot) {
    // The driver can hold a copy up behind a collective that waits for a lost peer.
    worker_.abort_transfers();
    take_just_in_time_snapshot(on_progress);
  }
  return true;
}

}  // namespace grappe
