// A run holds its directory by a lock on the file `lock`, which also names the holder.
#include "checkpoint/run_directory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include <algorithm>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "io/console.h"
#include "io/file_storage.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kDescriptionFile = "run.json";

void write_if_changed(const Path& path, const std::string& contents) {
  if (std::filesystem::exists(path) && read_file(path, kMaxJsonBytes) == contents) return;
  remove_partial_files(path);
  write_file_atomically(path, contents);
}

}  // namespace

Path RunDirectory::trace_file(int64_t step) const {
  return path_ / "traces" / fmt::format("step-{:08}.json", step);
}

bool RunDirectory::exists() const { return is_there(path_ / kDescriptionFile); }

void RunDirectory::require_there() const {
  File(path_ / kDescriptionFile, File::Mode::read).size();
}

void RunDirectory::probe() const {
  require_there();
  File file(path_ / ".probe", File::Mode::update);
  file.write("\n");
  file.flush();
}

RunDescription RunDirectory::description() const {
  if (!exists())
    reject("{} is not a run directory: it has no {}", path_.string(), kDescriptionFile);
  return read_run_description(path_ / kDescriptionFile);
}

CheckpointStore RunDirectory::checkpoints(int64_t generation) const {
  return CheckpointStore(std::make_shared<FileStorage>(path_ / "checkpoints", fence(generation)));
}

Path RunDirectory::checkpoint_folder(int64_t step) const {
  return path_ / "checkpoints" / CheckpointStore::folder_of(step);
}

int64_t RunDirectory::best_step() const {
  description();  // which checks the version
  if (const auto best = checkpoints().best()) return best->step;
  reject("{} has no checkpoint that was evaluated. Set data.eval or data.held_out, or give a step",
         path_.string());
}

Checkpoint RunDirectory::open_checkpoint(std::optional<int64_t> step) const {
  description();  // which checks the version
  const std::vector<int64_t> steps = checkpoints().steps();
  if (steps.empty()) reject("{} has no checkpoint yet", path_.string());
  if (!step) {
    return checkpoints()
        .open_newest([](int64_t /*step*/, const std::string& why) {
          note("{}; using the checkpoint before it", why);
        })
        .value();
  }
  if (std::ranges::count(steps, *step) == 0) {
    reject("{} has no checkpoint of step {}. It has: {}", path_.string(), *step,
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

File RunDirectory::claim(const std::string& cluster) const {
  for (const char* ours : {"model", "metrics.jsonl", "events.jsonl", "status.json", "checkpoints",
                           "generation", "control"}) {
    if (std::filesystem::exists(path_ / ours) && !exists()) {
      reject("{} exists, and is not part of a Grappe run. Choose another run.dir",
             (path_ / ours).string());
    }
  }
  make_folders(path_);
  File lock(lock_file(), File::Mode::append);
  const std::string holder =
      cluster.empty() ? fmt::format("process {} on {}", ::getpid(), host_name())
                      : fmt::format("machines that share the key prefix {} of a store", cluster);
  const auto current_holder = [&] { return first_line(lock_file()); };
  // The workers of a run that was just killed may hold it a moment longer.
  for (const Stopwatch waited; waited.seconds() < 2;) {
    if (lock.try_lock(File::Lock::exclusive, std::chrono::milliseconds(10))) {
      lock.truncate(0);
      lock.write(fmt::format("{}\n{}\n", holder, random_hex(8)));
      lock.flush();
      if (!exists())
        write_file_atomically(path_ / kDescriptionFile,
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
         path_.string(), current_holder(),
         cluster.empty() ? "" : ". To join it, end the store's URL with its prefix");
}

bool RunDirectory::is_claimed() const {
  return std::filesystem::exists(lock_file()) &&
         File(lock_file(), File::Mode::read).is_locked_elsewhere();
}

std::string RunDirectory::claim_id() const {
  std::ifstream lock(lock_file());
  std::string holder;
  std::string id;
  std::getline(lock, holder) >> id;
  return id;
}

void RunDirectory::describe(const ModelFiles& model, const DataSection& defaults,
                            const std::string& settings) const {
  write_if_changed(path_ / kDescriptionFile,
                   encode_run_description({.id = id(), .evaluation_defaults = defaults}));
  // A file of that name may be the user's own.
  if (!std::filesystem::exists(settings_file()) ||
      read_file(settings_file(), kMaxJsonBytes)
          .starts_with(settings.substr(0, settings.find('\n')))) {
    write_if_changed(settings_file(), settings);
  }
  make_folder(model_folder());
  if (checkpoints().steps().empty()) {
    // A start that saved nothing may have been of another model.
    for (const auto& entry : std::filesystem::directory_iterator(model_folder())) {
      if (!model.contains(entry.path().filename())) std::filesystem::remove(entry);
    }
  }
  for (const auto& [name, contents] : model) write_if_changed(model_folder() / name, contents);
}

}  // namespace grappe
