// A run holds its directory by a lock on the file `lock`, which also names the holder.
#include "checkpoint/run_directory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "io/console.h"
#include "io/file_storage.h"
#include "io/s3/bucket_storage.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kDescriptionFile = "run.json";

constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kEventsFile = "events.jsonl";
constexpr const char* kTensorBoardFolder = "tensorboard";

void write_if_changed(const Location& file, const std::string& contents) {
  if (file.is_file() && file.read(kMaxJsonBytes) == contents) return;
  file.remove_partial_files();
  file.write(contents);
}

}  // namespace

RunDirectory::RunDirectory(const Location& location)
    : location_(location),
      mirror_(location.is_in_bucket() ? std::make_shared<LogMirror>(location) : nullptr) {}

Location RunDirectory::trace_file(int64_t step) const {
  return location_ / "traces" / fmt::format("step-{:08}.json", step);
}

Path RunDirectory::metrics_file() const { return logs_folder() / kMetricsFile; }

Path RunDirectory::events_file() const { return logs_folder() / kEventsFile; }

Path RunDirectory::tensorboard_folder() const { return logs_folder() / kTensorBoardFolder; }

void RunDirectory::refresh_logs() const {
  if (!mirror_) return;
  for (const char* name : {kMetricsFile, kEventsFile}) mirror_->pull(name);
}

Path RunDirectory::end_of_metrics() const {
  return mirror_ ? mirror_->pull_end(kMetricsFile) : metrics_file();
}

void RunDirectory::take_over_logs(int64_t generation, bool has_had_others, bool is_behind) const {
  if (mirror_) {
    if (is_behind) refresh_logs();
    mirror_->adopt(generation);
  } else if (has_had_others) {
    for (const Path& log : {metrics_file(), events_file()})
      FileFence(path(), generation).detach_writers(log);
  }
}

void RunDirectory::check_logs(int64_t generation) const {
  mirror_ ? mirror_->require_adopted(generation) : fence(generation).check();
}

void RunDirectory::upload_logs(int64_t generation, bool whole) const {
  if (!mirror_) return;
  const BucketFence fence(location_, generation);
  for (const char* name : {kMetricsFile, kEventsFile}) mirror_->push(name, fence, whole);
  mirror_->push_folder(kTensorBoardFolder, fence, whole);
}

bool RunDirectory::exists() const { return (location_ / kDescriptionFile).is_there(); }

void RunDirectory::require_there() const { (location_ / kDescriptionFile).open()->size(); }

// Thousands of machines may not all write one object, so in a bucket this only reads.
void RunDirectory::probe() const {
  require_there();
  if (is_in_bucket()) return;
  File file(path() / ".probe", File::Mode::update);
  file.write("\n");
  file.flush();
}

RunDescription RunDirectory::description() const {
  if (!exists())
    reject("{} is not a run directory: it has no {}", location_.string(), kDescriptionFile);
  return read_run_description(location_ / kDescriptionFile);
}

CheckpointStore RunDirectory::checkpoints(int64_t generation) const {
  const Location root = location_ / "checkpoints";
  if (!is_in_bucket())
    return CheckpointStore(
        std::make_shared<FileStorage>(root.path(), FileFence(path(), generation)));
  return CheckpointStore(
      std::make_shared<BucketStorage>(root, BucketFence(location_, generation), kManifestFile));
}

Location RunDirectory::checkpoint_folder(int64_t step) const {
  return location_ / "checkpoints" / CheckpointStore::folder_of(step);
}

int64_t RunDirectory::best_step() const {
  description();  // which checks the version
  if (const auto best = checkpoints().best()) return best->step;
  reject("{} has no checkpoint that was evaluated. Set data.eval or data.held_out, or give a step",
         location_.string());
}

Checkpoint RunDirectory::open_checkpoint(std::optional<int64_t> step) const {
  description();  // which checks the version
  const std::vector<int64_t> steps = checkpoints().steps();
  if (steps.empty()) reject("{} has no checkpoint yet", location_.string());
  if (!step) {
    return checkpoints()
        .open_newest([](int64_t /*step*/, const std::string& why) {
          note("{}; using the checkpoint before it", why);
        })
        .value();
  }
  if (std::ranges::count(steps, *step) == 0) {
    reject("{} has no checkpoint of step {}. It has: {}", location_.string(), *step,
           fmt::join(steps, ", "));
  }
  return checkpoints().open(*step);
}

std::optional<Manifest> RunDirectory::newest_manifest() const {
  if (exists()) description();  // which checks the version
  for (std::vector<int64_t> left = checkpoints().steps(); !left.empty(); left.pop_back()) {
    try {
      return checkpoints().read_manifest(left.back());
    } catch (const DamagedCheckpoint&) {
      continue;
    }
  }
  return std::nullopt;
}

File RunDirectory::claim_in_bucket(const std::string& holder) const {
  require_conditional_writes(location_);
  (location_ / kDescriptionFile).object().put(encode_run_description({.id = random_hex(8)}), "");
  lock_file().write(fmt::format("{}\n{}\n", holder, random_hex(8)));
  return File::in_memory(0);
}

File RunDirectory::claim(const std::string& cluster) const {
  const bool is_ours = is_in_bucket() && exists();  // which spares the requests below
  for (const char* name : {"model", kMetricsFile, kEventsFile, "status.json", "checkpoints",
                           "generation", "control"}) {
    if (!is_ours && (location_ / name).exists() && !exists()) {
      reject("{} exists, and is not part of a Grappe run. Choose another run.dir",
             (location_ / name).string());
    }
  }
  const std::string holder =
      cluster.empty() ? fmt::format("process {} on {}", ::getpid(), host_name())
                      : fmt::format("machines that share the key prefix {} of a store", cluster);
  if (is_in_bucket()) return claim_in_bucket(holder);
  make_folders(path());
  File lock(lock_file().path(), File::Mode::append);
  const auto current_holder = [&] { return lock_file().first_line(); };
  // The workers of a run that was just killed may hold it a moment longer.
  for (const Stopwatch waited; waited.seconds() < 2;) {
    if (lock.try_lock(File::Lock::exclusive, std::chrono::milliseconds(10))) {
      lock.truncate(0);
      lock.write(fmt::format("{}\n{}\n", holder, random_hex(8)));
      lock.flush();
      if (!exists())
        write_file_atomically(path() / kDescriptionFile,
                              encode_run_description({.id = random_hex(8)}));
      if (!cluster.empty()) lock.try_lock(File::Lock::shared, {});
      return lock;
    }
    if (!cluster.empty() && lock.try_lock(File::Lock::shared, {})) {
      if (current_holder() == holder) return lock;
      break;
    }
  }
  reject("{} is in use by a live run ({}). Stop that one, or choose another run.dir{}",
         location_.string(), current_holder(),
         cluster.empty() ? "" : ". To join it, end the store's URL with its prefix");
}

bool RunDirectory::is_claimed() const {
  return !is_in_bucket() && lock_file().exists() &&
         File(lock_file().path(), File::Mode::read).is_locked_elsewhere();
}

std::string RunDirectory::claim_id() const {
  std::string text;
  try {
    text = lock_file().read(kMaxJsonBytes);
  } catch (const InputError&) {
    return "";  // it has never been claimed
  }
  std::istringstream lines(text);
  std::string holder;
  std::string id;
  std::getline(lines, holder) >> id;
  return id;
}

void RunDirectory::describe(const ModelFiles& model, const EvaluationDefaults& defaults,
                            const std::string& settings) const {
  write_if_changed(location_ / kDescriptionFile,
                   encode_run_description({.id = id(), .evaluation_defaults = defaults}));
  // A file of that name may be the user's own.
  if (!settings_file().exists() ||
      settings_file().read(kMaxJsonBytes).starts_with(settings.substr(0, settings.find('\n')))) {
    write_if_changed(settings_file(), settings);
  }
  model_folder().make_folder();
  if (checkpoints().steps().empty()) {
    // A start that saved nothing may have been of another model.
    for (const Location& entry : model_folder().entries()) {
      if (!model.contains(entry.path().filename())) entry.remove();
    }
  }
  for (const auto& [name, contents] : model) write_if_changed(model_folder() / name, contents);
}

}  // namespace grappe
