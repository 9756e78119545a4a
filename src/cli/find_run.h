#pragma once

#include <optional>

#include "checkpoint/run_directory.h"
#include "cli/run_options.h"

namespace grappe::cli {

inline bool is_run_file(const std::string& argument) {
  return Path(argument).extension() == ".toml";
}

// The run that an argument stands for: a run directory, or a run file with --set applied.
std::optional<RunDirectory> find_run(const std::string& argument,
                                     std::span<const std::string> overrides);

// Rejects what is no run.
RunDirectory require_run(const std::string& argument, std::span<const std::string> overrides);

inline RunDirectory require_run(const RunDirArguments& arguments) {
  return require_run(arguments.run_dir, arguments.overrides);
}

// Nothing stands for the newest checkpoint.
std::optional<int64_t> step_of(const StepChoice& choice, const RunDirectory& run);

}  // namespace grappe::cli
