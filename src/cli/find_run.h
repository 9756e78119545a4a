// Finds the run directory and the checkpoint step that a command's arguments name.
#pragma once

#include <optional>

#include "checkpoint/run_directory.h"
#include "cli/run_options.h"

namespace grappe::cli {

inline bool is_run_file(const std::string& argument) {
  return Path(argument).extension() == ".toml";
}

// `argument` is a run directory, or a run file to which `overrides` (--set) apply. Returns nullopt
// if it is neither.
std::optional<RunDirectory> find_run(const std::string& argument,
                                     std::span<const std::string> overrides);

// Like find_run(), but rejects an argument that is not a run.
RunDirectory require_run(const std::string& argument, std::span<const std::string> overrides);

inline RunDirectory require_run(const RunDirArguments& arguments) {
  return require_run(arguments.run_dir, arguments.overrides);
}

// Returns nullopt for the newest checkpoint.
std::optional<int64_t> step_of(const StepChoice& choice, const RunDirectory& run);

}  // namespace grappe::cli
