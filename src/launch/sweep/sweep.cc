// Runs each round of a trial up to a train.stop_at, and reads the loss from the trial's events.
#include "launch/sweep/sweep.h"

#include <array>
#include <fstream>
#include <set>
#include <thread>

#include "base/text.h"
#include "checkpoint/run_directory.h"
#include "config/run_file.h"
#include "io/console.h"
#include "io/json_file.h"
#include "io/signals.h"
#include "resolve/resolved_run.h"

namespace grappe::sweep {
namespace {

Json describe_sources(const std::vector<DataSource>& sources) {
  Json list = Json::array();
  for (const auto& [paths, weight, field, name] : sources) {
    const bool is_bare = paths.size() == 1 && weight == 0 && field.empty() && name.empty();
    list.push_back(is_bare ? Json(paths[0])
                           : Json{{"paths", paths}, {"weight", weight}, {"field", field}});
    if (!name.empty()) list.back()["name"] = name;
  }
  return list;
}

std::vector<Trial> checked_trials(const Submission& each, const Space& space) {
  std::vector<Trial> trials;
  bool holds_out = false;
  for (std::vector<std::string>& settings : trials_of(space)) {
    try {
      const RunConfig config = load_run_file(each.file, each.overrides + settings);
      if (!config.data.evaluates())
        reject("trials are ranked by held-out loss. Set data.eval or data.held_out");
      RunResolver inputs(config, false);
      check_ahead(inputs);
      if (config.open.steps) inputs.load_data();
      holds_out |= config.data.held_out > 0;
      trials.push_back({std::move(settings), inputs.config.train.last_step()});
    } catch (const InputError& error) {
      reject("trial {} ({}): {}", trials.size() + 1, join(settings, " "), error.what());
    }
  }
  std::set<std::vector<std::string>> distinct;
  for (const Trial& trial : trials) distinct.insert(trial.settings);
  if (distinct.size() < trials.size())
    note(
        "warning: some trials have drawn the same values. For fractions, write a range as 0.0:1.0");
  for (const std::string& setting : trials[0].settings) {
    const bool moves_held_out = holds_out && setting.starts_with("data.");
    if (moves_held_out || setting.starts_with("data.eval=") ||
        setting.starts_with("data.tokenizer="))
      note("warning: losses on other held-out tokens do not compare, and {} is swept",
           setting.substr(0, setting.find('=')));
  }
  return trials;
}

// The settings common to all trials that affect their losses. A resumed sweep must have the same.
Json base_of(const RunConfig& config) {
  Json base = {{"model.from", config.model.from},
               {"model.config", config.model.config_json},
               {"data.train", describe_sources(config.data.train)},
               {"data.eval", describe_sources(config.data.eval)},
               {"data.tokenizer", config.data.tokenizer}};
  for (const std::string& key : run_file_keys()) {
    const bool affects_loss = std::ranges::none_of(
        std::array{"checkpoint.", "cluster.", "health.", "power.", "eval.every"},
        [&](const char* start) { return key.starts_with(start); });
    if (affects_loss)
      base.emplace(key, config.common.contains(key) ? config.common.at(key) : "the default");
  }
  return base;
}

File lock_folder(const Path& folder) {
  make_folders(folder);
  File lock(folder / "sweep.lock", File::Mode::append);
  if (!lock.try_lock(File::Lock::exclusive, std::chrono::seconds(1)))
    reject("another sweep is at work in {}", folder.string());
  return lock;
}

}  // namespace

Sweep::Sweep(const Submission& each, const Space& space, int halving, Path folder)
    : folder_(std::move(folder)),
      halving_(checked_trials(each, space), halving),
      base_(base_of(load_run_file(each.file, each.overrides + halving_.trials()[0].settings))),
      lock_(lock_folder(folder_)) {
  const Path file = folder_ / "sweep.json";
  if (!std::filesystem::exists(file)) {
    save();
    return;
  }
  try {
    reading_json(file.native(), [&] {
      const Json stored = read_json_object(file);
      halving_.resume(stored);
      const std::vector<std::string> changes = differences(stored.at("base"), base_);
      if (!changes.empty()) throw InputError(join(changes, "; "));
    });
  } catch (const InputError& error) {
    reject("{} holds another sweep: {}. Repeat its command, or choose another --dir",
           folder_.string(), error.what());
  }
}

void Sweep::save() const {
  Json json = halving_.to_json();
  json["base"] = base_;
  write_json_file(folder_ / "sweep.json", json);
}

Path Sweep::folder_of(size_t trial) const {
  return folder_ / fmt::format("trial-{:03}", trial + 1);
}

int Sweep::round_of(size_t trial) const {
  return static_cast<int>(halving_.trials()[trial].losses.size());
}

std::vector<std::string> Sweep::overrides_of(size_t trial) const {
  return halving_.trials()[trial].settings +
         Command{"run.dir=" + to_text(std::filesystem::absolute(folder_of(trial)).string()),
                 fmt::format("train.stop_at={}", halving_.last_step(trial, round_of(trial)))};
}

bool Sweep::read_result(size_t trial) {
  const int64_t step = halving_.last_step(trial, round_of(trial));
  Json result;
  std::ifstream events(RunDirectory(folder_of(trial)).events_file());
  for (std::string line; std::getline(events, line);) {
    const Json event = Json::parse(line, nullptr, false);
    const bool is_final_eval = member(event, "kind") == "eval" && member(event, "step") == step;
    if (is_final_eval || member(event, "action") == "stop") result = event;
  }
  if (result.is_null()) return false;
  const std::string name =
      fmt::format("trial {} ({})", trial + 1, join(halving_.trials()[trial].settings, " "));
  if (result["kind"] == "eval" && result["loss"].is_number()) {
    note("{}: held-out loss {:.4f} at step {}", name, result["loss"].get<double>(), step);
    halving_.add_loss(trial, result["loss"]);
  } else {
    const std::string reason = fmt::format("it diverged at step {}", to_text(result["step"]));
    note("{}: {}", name, reason);
    halving_.add_failure(trial, reason, true);
  }
  save();
  return true;
}

bool Sweep::run(Runner& runner) {
  const HeldSignals signals;
  struct RunningTrial {
    size_t trial = 0;
    std::unique_ptr<Attempt> attempt;
  };
  std::map<size_t, RunningTrial> running;  // by slot
  std::set<size_t> retried;
  const auto is_running = [&](size_t trial) {
    return std::ranges::any_of(running,
                               [&](const auto& entry) { return entry.second.trial == trial; });
  };
  for (bool is_stopping = false;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (signals.take_stop() != 0 && !is_stopping) {
      is_stopping = true;
      std::erase_if(running, [](const auto& entry) { return !entry.second.attempt->interrupt(); });
    }
    std::erase_if(running, [&](const auto& entry) {
      const auto& [trial, attempt] = entry.second;
      if (!attempt->has_ended()) return false;
      if (read_result(trial) || is_stopping) return true;
      const bool will_retry = retried.insert(trial).second;
      note("trial {} has failed{}: {}", trial + 1, will_retry ? ", and is tried once more" : "",
           attempt->failure_reason());
      if (will_retry) return true;
      halving_.add_failure(trial, attempt->failure_reason(), false);
      save();
      return true;
    });
    const std::vector<size_t> pending = halving_.pending();
    if (running.empty() && (is_stopping || pending.empty())) return pending.empty();
    for (const size_t trial : pending) {
      if (is_stopping || running.size() == runner.slots()) break;
      if (is_running(trial) || read_result(trial)) continue;
      size_t slot = 0;
      while (running.contains(slot)) ++slot;
      running[slot] = {trial, runner.start(overrides_of(trial), folder_of(trial), slot)};
    }
  }
}

}  // namespace grappe::sweep
