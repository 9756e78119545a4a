#include "checkpoint/run_directory.h"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include <algorithm>

#include "base/hash.h"
#include "base/stopwatch.h"
#include "io/console.h"
#include "io/json_file.h"
#include "io/system.h"

namespace grappe {
namespace {

constexpr const char* kDescriptionFile = "run.json";

void write_if_changed(const Path& path, const std::string& contents) {
  if (std::filesystem::exists(path) && read_file(path, kMaxJsonBytes) == contents) return;
  remove_partial_files(path);
  write_file_atomically(path, contents);
}

std::string description_of(const std::string& id, const DataSection& data) {
  return to_text({{"format_version", kRunDirectoryVersion},
                  {"id", id},
                  {"seq_len", data.seq_len},
                  {"encoding", data.encoding},
                  {"holds_out_documents", data.holds_out_documents},
                  {"template_time", data.template_time},
                  {"eval", to_json(data.eval)},
                  {"held_out", data.held_out},
                  {"field", data.field},
                  {"prompt_field", data.prompt_field},
                  {"completion_field", data.completion_field},
                  {"isolate", data.isolate},
                  {"skip_broken", data.skip_broken},
                  {"skips_overlong", data.skips_overlong}}) +
         "\n";
}

// An entry of "eval" may be a bare path, and the keys after it may be absent.
DataSection data_described(const Json& json) {
  DataSection data{.seq_len = json.at("seq_len"), .holds_out_documents = false};
  for (const Json& entry : json.at("eval")) {
    data.eval.push_back(entry.is_string()
                            ? DataSource{{entry.get<std::string>()}}
                            : DataSource{entry.at("paths"), entry.at("weight"), entry.at("field"),
                                         member_or<std::string>(entry, "name", "")});
  }
  const auto read = [&](const char* key, auto& value) { value = member_or(json, key, value); };
  read("held_out", data.held_out);
  read("field", data.field);
  // One name or a list: the library iterates over either.
  if (const Json& names = member(json, "prompt_field"); !names.is_null())
    data.prompt_field.assign(names.begin(), names.end());
  read("encoding", data.encoding);
  read("holds_out_documents", data.holds_out_documents);
  read("template_time", data.template_time);
  read("completion_field", data.completion_field);
  read("isolate", data.isolate);
  read("skip_broken", data.skip_broken);
  read("skips_overlong", data.skips_overlong);
  return data;
}

}  // namespace

Json to_json(const std::vector<DataSource>& sources) {
  Json list = Json::array();
  for (const auto& [paths, weight, field, name] : sources) {
    const bool is_bare = paths.size() == 1 && weight == 0 && field.empty() && name.empty();
    list.push_back(is_bare ? Json(paths[0])
                           : Json{{"paths", paths}, {"weight", weight}, {"field", field}});
    if (!name.empty()) list.back()["name"] = name;
  }
  return list;
}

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

Json RunDirectory::read_description() const {
  if (!exists())
    reject("{} is not a run directory: it has no {}", path_.string(), kDescriptionFile);
  Json json = read_json_object(path_ / kDescriptionFile);
  if (member(json, "format_version") != kRunDirectoryVersion) {
    reject("{} has format version {}, and this Grappe reads version {}. Use a newer Grappe",
           path_.string(), to_text(member(json, "format_version")), kRunDirectoryVersion);
  }
  return json;
}

std::string RunDirectory::id() const {
  const Json id = member(read_description(), "id");
  return id.is_string() ? id.get<std::string>()
                        : to_hex(hash_of(std::filesystem::canonical(path_).native()));
}

int64_t RunDirectory::best_step() const {
  read_description();
  if (const auto best = checkpoints().best()) return best->step;
  reject("{} has no checkpoint that was evaluated. Set data.eval or data.held_out, or give a step",
         path_.string());
}

DataSection RunDirectory::evaluation_defaults() const {
  const Json json = read_description();
  return reading_json((path_ / kDescriptionFile).native(), [&] { return data_described(json); });
}

Checkpoint RunDirectory::open_checkpoint(std::optional<int64_t> step) const {
  read_description();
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
  return Checkpoint(checkpoints().path_of(*step));
}

std::optional<Checkpoint> RunDirectory::newest_manifest() const {
  if (exists()) read_description();
  for (std::vector<int64_t> left = checkpoints().steps(); !left.empty(); left.pop_back()) {
    try {
      return Checkpoint(checkpoints().path_of(left.back()), Checkpoint::Depth::manifest);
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
  const auto current = [&] { return first_line(lock_file()); };
  // The workers of a run that was just killed may hold it a moment longer.
  for (const Stopwatch waited; waited.seconds() < 2;) {
    if (lock.try_lock(File::Lock::exclusive, std::chrono::milliseconds(10))) {
      lock.truncate(0);
      lock.write(fmt::format("{}\n{}\n", holder, random_hex(8)));
      lock.flush();
      if (!exists())
        write_file_atomically(path_ / kDescriptionFile, description_of(random_hex(8), {}));
      if (!cluster.empty()) lock.try_lock(File::Lock::shared, {});
      return lock;
    }
    if (!cluster.empty() && lock.try_lock(File::Lock::shared, {})) {
      if (current() == holder) return lock;
      break;
    }
  }
  reject("{} is in use by a live run ({}). Stop that one, or choose another run.dir{}",
         path_.string(), current(),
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
  write_if_changed(path_ / kDescriptionFile, description_of(id(), defaults));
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
