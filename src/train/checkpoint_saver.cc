// Every rank writes its shard on a background thread, and then rank 0 commits the manifest.
#include "train/checkpoint_saver.h"

#include <sstream>
#include "base/stopwatch.h"
#include "config/settings_text.h"
#include "io/console.h"
#include "runtime/save_together.h"

namespace grappe {
namespace {

// The next save prunes again.
void prune(const CheckpointStore& store, int64_t keep) {
  try {
    store.prune(keep);
  } catch (const std::exception& error) {
    note("warning: an old checkpoint stays for now: {}", error.what());
  }
}

}  // namespace

void commit_checkpoint(const RunConfig& config, const RunDirectory& directory, int64_t generation,
                       const Manifest& manifest, RunLog& log, const Stopwatch& since_start) {
  const CheckpointStore store = directory.checkpoints(generation);
  log.sync_metrics();
  directory.upload_logs(generation, true);
  store.commit(manifest);
  log.add_event(
      "checkpoint",
      {{"step", manifest.step}, {"bytes", manifest.bytes}, {"seconds", since_start.seconds()}});
  prune(store, config.checkpoint.keep);
}

CheckpointSaver::CheckpointSaver(const ResolvedRun& run, const WorkerTask& task, Worker& worker,
                                 const WorkerEnvironment& environment, AgentClient& agent)
    : run_(run),
      task_(task),
      worker_(worker),
      agent_(agent),
      heartbeat_(*environment.heartbeat),
      abandon_(environment.abandon),
      savers_(heartbeat_.waiting([&] {
        return HostGroup(environment.host_transport, "savers", worker.rank(),
                         worker.layout().workers(), environment.first_ranks);
      })),
      saved_step_(task.saved_step),
      backoff_(3 * run.config.cluster.timeout_s) {}

bool CheckpointSaver::is_retry_due() const {
  return !heartbeat_.is_saving && backoff_.has_failed() && backoff_.is_due();
}

void CheckpointSaver::start(int64_t step, std::optional<Snapshotter::Taken> snapshot,
                            bool more_steps_follow, RunLog* log) {
  finish();
  worker_.synchronize();
  if (!snapshot && more_steps_follow && task_.plan.has_room_for_snapshot) {
    const std::shared_ptr<SnapshotBuffer> buffer = snapshot_buffer();
    snapshot = {buffer, std::async(std::launch::deferred,
                                   [step, &memory = *buffer] { memory.fill(step, {}, [] {}); })};
  }
  const bool has_snapshot = snapshot.has_value();
  std::promise<void> released;
  state_released_ = released.get_future();
  heartbeat_.is_saving = true;
  saving_ = std::async(std::launch::async, [this, step, log, snapshot = std::move(snapshot),
                                            released = std::move(released)]() mutable {
    try {
      if (snapshot) {
        snapshot->filled.get();
        released.set_value();
        write(step, parts_of_shard({snapshot->buffer, &snapshot->buffer->file()}), log);
        snapshot.reset();
      } else {
        write(step, worker_.state_parts(false), log);
        released.set_value();
      }
    } catch (...) {
      // At once, since the main thread may be waiting for a peer that this error has ended.
      abandon_();
    }
    heartbeat_.is_saving = false;
  });
  // On a CPU, the next step would only compete with the snapshot for cores.
  if (has_snapshot && !worker_.is_asynchronous()) release_state();
}

void CheckpointSaver::add_score(const CheckpointStore::Score& score) {
  saving_ = std::async(std::launch::async, [this, score, saving = std::move(saving_)]() mutable {
    if (saving.valid()) saving.get();
    score_ = score;
    write_score();
  });
}

void CheckpointSaver::write_score() {
  if (!score_ || score_->step != saved_step_) return;
  const CheckpointStore store = run_.directory.checkpoints(task_.generation);
  try {
    store.add_score(*score_);
    prune(store, run_.config.checkpoint.keep);
  } catch (const std::exception& error) {
    note("warning: step {} is not marked as the best: {}", score_->step, error.what());
  }
}

// A pinned buffer is reused, since the driver waits for an idle device before it unpins memory.
std::shared_ptr<SnapshotBuffer> CheckpointSaver::snapshot_buffer() {
  if (pinned_buffer_) return pinned_buffer_;
  const auto snapshot = std::make_shared<SnapshotBuffer>(worker_.state_parts(false));
  heartbeat_.waiting([&] { snapshot->pin(worker_.device()); });
  if (snapshot->is_pinned()) pinned_buffer_ = snapshot;
  return snapshot;
}

void CheckpointSaver::release_state() {
  if (state_released_.valid()) heartbeat_.waiting([&] { state_released_.get(); });
}

void CheckpointSaver::finish() {
  if (saving_.valid()) heartbeat_.waiting([&] { saving_.get(); });
}

void CheckpointSaver::write(int64_t step, std::span<const StatePart> parts, RunLog* log) {
  const Stopwatch stopwatch;
  const int rank = worker_.rank();
  const CollectiveSave save{
      .step = step,
      .run = step == task_.step ? task_.start_spec : task_.spec,
      .shards = savers_.workers(),
      .own = {&rank, 1},
      .parts_of = [&](int /*number*/) { return std::vector(parts.begin(), parts.end()); },
      .commit =
          [&](const Manifest& manifest) {
            commit_checkpoint(run_.config, run_.directory, task_.generation, manifest, *log,
                              stopwatch);
          },
      .on_storage_error =
          [&](const std::exception& error) {
            agent_.report_outage(Outage::checkpoint, error.what());
          }};
  if (!save_together(savers_, run_.directory.checkpoints(task_.generation), save))
    return backoff_.on_failure();
  backoff_.on_success();
  saved_step_ = step;
  seconds_ = stopwatch.seconds();
  agent_.on_saved(step);
  write_score();
}

// The first save comes early, so that a disk that cannot take it is found out early.
double seconds_between_saves(const Interval& every, bool is_first, double save_s) {
  constexpr double kFirstSeconds = 60;
  constexpr double kUsualSeconds = 600;
  constexpr double kMaxTimeFraction = 0.05;  // spent on saving, if the disk is slow
  if (every.seconds > 0) return every.seconds;
  return is_first ? kFirstSeconds : std::max(kUsualSeconds, save_s / kMaxTimeFraction);
}

Location rescued_metrics_file(const RunDirectory& directory, int64_t step) {
  return directory.checkpoint_folder(step) / "metrics.jsonl";
}

std::pair<RunLog, Json> resume_log(const ResolvedRun& run, const RunDirectory& directory,
                                   const WorkerTask& task) {
  RunLog log = open_log(directory, task.generation);
  const Json last_line = last_metrics(directory.metrics_file());
  if (run.config.observe.tensorboard) {
    log.open_tensorboard(directory.tensorboard_folder(),
                         std::min(task.step, member_or<int64_t>(last_line, "step", 0)) + 1,
                         flat_settings(run.settings));
  }
  restore_metrics(log, last_line, task.recent, task.step);
  const auto logged = member_or<int64_t>(last_metrics(directory.metrics_file()), "step", 0);
  std::istringstream rescued(rescued_metrics_file(directory, task.step).read_if_there(INT64_MAX));
  for (std::string line; std::getline(rescued, line);) {
    if (member(Json::parse(line, nullptr, false), "step") > logged) log.add_step_line(line + "\n");
  }
  return {std::move(log), last_line};
}

}  // namespace grappe
