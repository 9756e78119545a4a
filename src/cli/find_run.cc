// Common mistakes, such as naming one checkpoint or a sweep, get an error message of their own.
#include "cli/find_run.h"

#include "config/run_file.h"

namespace grappe::cli {

std::optional<RunDirectory> find_run(const std::string& argument,
                                     std::span<const std::string> overrides) {
  const Location location = checked_location(argument);
  if (is_run_file(argument)) {
    RunDirectory run(load_run_file(argument, overrides).run.dir);
    if (!run.exists())
      reject("{} has not been trained: there is no run in {}", argument, run.path().string());
    return run;
  }
  if (!overrides.empty()) reject("--set needs a run file, and {} is none", argument);
  if (RunDirectory run(location); run.exists()) return run;
  if ((location / "manifest.json").exists() && RunDirectory(location / "../..").exists()) {
    reject(
        "{} is one checkpoint. Give its run directory; export, eval and generate also take --step",
        argument);
  }
  return std::nullopt;
}

RunDirectory require_run(const std::string& argument, std::span<const std::string> overrides) {
  const std::optional<RunDirectory> run = find_run(argument, overrides);
  if (!run && std::filesystem::exists(Path(argument) / "sweep.json"))
    reject("{} holds a sweep. Each of its trials is a run, such as {}", argument,
           (Path(argument) / "trial-001").string());
  if (!run)
    reject(
        "{} is not a run directory: it has no run.json. Check the name. A run that has just "
        "started has that file only once its data is tokenized",
        argument);
  return *run;
}

std::optional<int64_t> step_of(const StepChoice& choice, const RunDirectory& run) {
  return choice.is_best ? run.best_step() : choice.step;
}

}  // namespace grappe::cli
