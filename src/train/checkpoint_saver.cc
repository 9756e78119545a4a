#include "train/checkpoint_saver.h"

#include <fstream>

#include "base/stopwatch.h"
#include "io/console.h"

namespace grappe {
namespace {

// The next save prunes again.
void prune(const CheckpointFolder& folder, int64_t keep) {
  try {
    folder.prune(keep);
  } catch (const std::exception& error) {
    note("warning: an old checkpoint stays for now: {}", error.what());
  }
}

void commit(const RunConfig& config, const CheckpointFolder& folder, const Json& record,
            int64_t step, std::span<const ShardSummary> shards, RunLog& log,
            const Stopwatch& stopwatch) {
  log.sync_metrics();
  folder.commit(step, shards, record);
  int64_t bytes = 0;
  for (const ShardSummary& shard : shards) bytes += shard.bytes;
  log.add_event("checkpoint", {{"step", step}, {"bytes", bytes}, {"seconds", stopwatch.seconds()}});
  prune(folder, config.checkpoint.keep);
}

}  // namespace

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
                         worker.layout().workers());
      })),
      saved_step_(task.saved_step),
      backoff_(3 * run.config.cluster.timeout_s) {}

bool CheckpointSaver::is_retry_due() const {
  return !heartbeat_.is_saving && backoff_.has_failed() && backoff_.is_due();
}

void CheckpointSaver::start(int64_t step, bool more_steps_follow, RunLog* log) {
  finish();
  worker_.synchronize();
  const bool copies = more_steps_follow && task_.plan.has_room_for_copy;
  const std::shared_ptr<SnapshotBuffer> copy = copies ? memory_for_copy() : nullptr;
  std::promise<void> released;
  state_released_ = released.get_future();
  heartbeat_.is_saving = true;
  saving_ = std::async(
      std::launch::async, [this, step, log, copy = copy, released = std::move(released)]() mutable {
        try {
          if (copy) {
            copy->fill({}, [] {});
            released.set_value();
            write(step, parts_of_shard({copy, &copy->file()}), log);
            copy.reset();
          } else {
            write(step, worker_.state_parts(false), log);
            released.set_value();
          }
        } catch (...) {
          abandon_();  // at once: the main thread may be waiting for a peer that has left over this
        }
        heartbeat_.is_saving = false;
      });
  // A CPU's next step would only take the cores from the copy.
  if (copies && !worker_.is_asynchronous()) release_state();
}

void CheckpointSaver::add_score(const CheckpointFolder::Score& score) {
  saving_ = std::async(std::launch::async, [this, score, saving = std::move(saving_)]() mutable {
    if (saving.valid()) saving.get();
    score_ = score;
    write_score();
  });
}

void CheckpointSaver::write_score() {
  if (!score_ || score_->step != saved_step_) return;
  const CheckpointFolder folder = run_.directory.checkpoints(task_.generation);
  try {
    folder.add_score(*score_);
    prune(folder, run_.config.checkpoint.keep);
  } catch (const std::exception& error) {
    note("warning: step {} is not marked as the best: {}", score_->step, error.what());
  }
}

// Pinned memory is kept, since the driver waits for an idle device to let it go.
std::shared_ptr<SnapshotBuffer> CheckpointSaver::memory_for_copy() {
  if (pinned_copy_) return pinned_copy_;
  const auto copy = std::make_shared<SnapshotBuffer>(worker_.state_parts(false));
  heartbeat_.waiting([&] { copy->pin(worker_.device()); });
  if (copy->is_pinned()) pinned_copy_ = copy;
  return copy;
}

void CheckpointSaver::release_state() {
  if (state_released_.valid()) heartbeat_.waiting([&] { state_released_.get(); });
}

void CheckpointSaver::finish() {
  if (saving_.valid()) heartbeat_.waiting([&] { saving_.get(); });
}

// A collective, which also adds `sums` up over the ranks.
bool CheckpointSaver::all_succeed(const std::function<void()>& own_part,
                                  std::vector<int64_t>& sums) {
  int64_t failures = 0;
  try {
    own_part();
  } catch (const std::exception& error) {
    if (!is_storage_error(error)) throw;
    agent_.report_outage(Outage::checkpoint, error.what());
    ++failures;
  }
  sums.push_back(failures);
  savers_.sum(sums);
  return sums.back() == 0;
}

void CheckpointSaver::write(int64_t step, std::span<const TensorSetPart> parts, RunLog* log) {
  const Stopwatch stopwatch;
  const CheckpointFolder folder = run_.directory.checkpoints(task_.generation);
  const size_t workers = worker_.layout().workers();
  const size_t rank = worker_.rank();

  std::vector<int64_t> words(2 * workers);  // each rank's size, then each one's checksum
  const auto write_own = [&] {
    const ShardSummary own = folder.write_shard(step, worker_.rank(), parts);
    words[rank] = own.bytes;
    words[workers + rank] = static_cast<int64_t>(own.checksum);
  };
  const auto commit_all = [&] {
    std::vector<ShardSummary> shards(workers);
    for (size_t i = 0; i < workers; ++i)
      shards[i] = {words[i], static_cast<uint64_t>(words[workers + i])};
    if (log != nullptr) commit(run_.config, folder, task_.record, step, shards, *log, stopwatch);
  };
  std::vector<int64_t> nothing;
  if (!all_succeed(write_own, words) || !all_succeed(commit_all, nothing)) {
    folder.remove_shard(step, worker_.rank());
    return backoff_.on_failure();
  }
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
  constexpr double kMostShare = 0.05;  // of the time, where the disk is slow
  if (every.seconds > 0) return every.seconds;
  return is_first ? kFirstSeconds : std::max(kUsualSeconds, save_s / kMostShare);
}

Path rescued_metrics_file(const RunDirectory& directory, int64_t step) {
  return directory.checkpoints().path_of(step) / "metrics.jsonl";
}

std::pair<RunLog, Json> resume_log(const RunConfig& config, const RunDirectory& directory,
                                   const WorkerTask& task) {
  RunLog log = open_log(directory, task.generation);
  const Json last_line = last_metrics(directory.metrics_file());
  if (config.observe.tensorboard) {
    log.open_tensorboard(directory.tensorboard_folder(),
                         std::min(task.step, member_or<int64_t>(last_line, "step", 0)) + 1);
  }
  restore_metrics(log, last_line, task.recent, task.step);
  const auto logged = member_or<int64_t>(last_metrics(directory.metrics_file()), "step", 0);
  std::ifstream rescued(rescued_metrics_file(directory, task.step));
  for (std::string line; std::getline(rescued, line);) {
    if (member(Json::parse(line, nullptr, false), "step") > logged) log.add_step_line(line + "\n");
  }
  return {std::move(log), last_line};
}

void save_snapshot(const RunConfig& config, const RunDirectory& directory, const WorkerTask& task,
                   std::span<const std::shared_ptr<const Readable>> copies) {
  const Stopwatch stopwatch;
  const CheckpointFolder folder = directory.checkpoints(task.generation);
  RunLog log = resume_log(config, directory, task).first;
  std::vector<ShardSummary> shards;
  try {
    for (const auto& copy : copies) {
      shards.push_back(
          folder.write_shard(task.step, static_cast<int>(shards.size()), parts_of_shard(copy)));
    }
    commit(config, folder, task.record, task.step, shards, log, stopwatch);
  } catch (const std::exception&) {
    for (int part = 0; part < std::ssize(copies); ++part) folder.remove_shard(task.step, part);
    throw;
  }
}

}  // namespace grappe
