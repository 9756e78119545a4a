#include "train/checkpoint_saver.h"

#include "base/console.h"

namespace grappe {
namespace {

// Starting again would meet the same full disk, and meanwhile nothing would be saved.
template <class Write>
void writing(const Write& write) {
  try {
    write();
  } catch (const PeerError&) {
    throw;
  } catch (const std::exception& error) {
    throw RunError(error.what());
  }
}

void commit(const TrainingRun& run, const Assignment& assignment, int64_t step,
            std::span<const ShardSummary> shards, RunLog& log, const Stopwatch& stopwatch) {
  const CheckpointFolder folder = run.directory.checkpoints(assignment.generation);
  log.sync_metrics();
  folder.commit(step, shards, assignment.record);
  int64_t bytes = 0;
  for (const ShardSummary& shard : shards) bytes += shard.bytes;
  log.add_event("checkpoint", {{"step", step}, {"bytes", bytes}, {"seconds", stopwatch.seconds()}});
  folder.prune(run.config.checkpoint.keep);
}

}  // namespace

CheckpointSaver::CheckpointSaver(const TrainingRun& run, const Assignment& assignment,
                                 Worker& worker, const WorkerEnvironment& environment)
    : run_(run),
      assignment_(assignment),
      worker_(worker),
      pulse_(*environment.pulse),
      abandon_(environment.abandon),
      savers_(pulse_.waiting([&] {
        return HostGroup(environment.host_transport, "savers", worker.rank(),
                         worker.layout().workers());
      })) {}

void CheckpointSaver::start(int64_t step, bool more_steps_follow, RunLog* log) {
  finish();
  worker_.synchronize();
  const bool copies = more_steps_follow && assignment_.plan.has_room_for_copy;
  const std::shared_ptr<MemoryCopy> copy = copies ? memory_for_copy() : nullptr;
  std::promise<void> released;
  state_released_ = released.get_future();
  pulse_.is_saving = true;
  saving_ = std::async(
      std::launch::async, [this, step, log, copy = copy, released = std::move(released)]() mutable {
        try {
          if (copy) {
            copy->fill({}, [] {});
            released.set_value();
            writing([&] { write(step, parts_of_shard({copy, &copy->file()}), log); });
            copy.reset();
          } else {
            writing([&] { write(step, worker_.state_parts(false), log); });
            released.set_value();
          }
        } catch (...) {
          abandon_();  // at once: the main thread may be waiting for a peer that has left over this
        }
        pulse_.is_saving = false;
      });
  // A CPU's next step would only take the cores from the copy.
  if (copies && !worker_.is_asynchronous()) release_state();
}

void CheckpointSaver::add_score(const CheckpointFolder::Score& score) {
  saving_ = std::async(std::launch::async, [this, score, saving = std::move(saving_)]() mutable {
    if (saving.valid()) saving.get();
    try {
      writing([&] {
        const CheckpointFolder folder = run_.directory.checkpoints(assignment_.generation);
        folder.add_score(score);
        folder.prune(run_.config.checkpoint.keep);
      });
    } catch (...) {
      abandon_();
    }
  });
}

// Pinned memory is kept, since the driver waits for an idle device to let it go.
std::shared_ptr<MemoryCopy> CheckpointSaver::memory_for_copy() {
  if (pinned_copy_) return pinned_copy_;
  const auto copy = std::make_shared<MemoryCopy>(worker_.state_parts(false));
  pulse_.waiting([&] { copy->pin(worker_.device()); });
  if (copy->is_pinned()) pinned_copy_ = copy;
  return copy;
}

void CheckpointSaver::release_state() {
  if (state_released_.valid()) pulse_.waiting([&] { state_released_.get(); });
}

void CheckpointSaver::finish() {
  if (saving_.valid()) pulse_.waiting([&] { saving_.get(); });
}

void CheckpointSaver::write(int64_t step, std::span<const TensorSetPart> parts, RunLog* log) {
  const Stopwatch stopwatch;
  const CheckpointFolder folder = run_.directory.checkpoints(assignment_.generation);
  const size_t workers = worker_.layout().workers();
  const size_t rank = worker_.rank();

  std::vector<int64_t> words(2 * workers);  // each rank's size, then each one's checksum
  const ShardSummary own = folder.write_shard(step, worker_.rank(), parts);
  words[rank] = own.bytes;
  words[workers + rank] = static_cast<int64_t>(own.checksum);
  savers_.sum(words);
  std::vector<ShardSummary> shards(workers);
  for (size_t i = 0; i < workers; ++i)
    shards[i] = {words[i], static_cast<uint64_t>(words[workers + i])};
  if (log != nullptr) commit(run_, assignment_, step, shards, *log, stopwatch);
  savers_.sum(std::span(words).first(1));  // a barrier: all count as saving until rank 0 is done
  seconds_ = stopwatch.seconds();
}

// The first save comes early, so that a disk that cannot take it is found out early.
double seconds_between_saves(const Interval& every, bool is_first, double save_s) {
  constexpr double kFirstSeconds = 60;
  constexpr double kUsualSeconds = 600;
  constexpr double kMostShare = 0.05;  // of the time, where the disk is slow
  if (every.seconds > 0) return every.seconds;
  return is_first ? kFirstSeconds : std::max(kUsualSeconds, save_s / kMostShare);
}

void save_copies(const TrainingRun& run, const Assignment& assignment,
                 std::span<const std::shared_ptr<const Readable>> copies) {
  const Stopwatch stopwatch;
  writing([&] {
    RunLog log = run.open_log(assignment.generation);
    const Json last_line = last_metrics(run.directory.metrics_file());
    run.open_tensorboard(log, last_line, assignment.step);
    restore_metrics(log, last_line, assignment.recent, assignment.step);
    std::vector<ShardSummary> shards;
    for (const auto& copy : copies) {
      shards.push_back(
          run.directory.checkpoints(assignment.generation)
              .write_shard(assignment.step, static_cast<int>(shards.size()), parts_of_shard(copy)));
    }
    commit(run, assignment, assignment.step, shards, log, stopwatch);
  });
}

}  // namespace grappe
