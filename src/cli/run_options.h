// The arguments by which commands name a run file, a run or a checkpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/options.h"

namespace grappe::cli {

struct RunFileArguments {
  std::string file;
  std::vector<std::string> overrides;
};

inline void add_run_file(CLI::App& command, RunFileArguments& arguments) {
  command.add_option("RUN.toml", arguments.file, "The run file")->required()->type_name("");
  add_overrides(command, arguments.overrides);
}

struct RunDirArguments {
  std::string run_dir;  // or its run file
  std::vector<std::string> overrides;
};

inline void add_run_dir(CLI::App& command, RunDirArguments& arguments) {
  command.add_option("RUN_DIR", arguments.run_dir, "The run directory, or its run file")
      ->required()
      ->type_name("");
  add_overrides(command, arguments.overrides);
}

// The value of --step. If neither field is set, it means the newest checkpoint.
struct StepChoice {
  std::optional<int64_t> step;
  bool is_best = false;
};

inline void add_step(CLI::App& command, StepChoice& choice) {
  const auto take = [&choice](const std::string& text) {
    choice = {parse_integer(text), text == "best"};
    if (!choice.is_best && choice.step.value_or(0) < 1)
      throw CLI::ValidationError("--step", "expected a whole number from 1, or best");
  };
  command
      .add_option_function<std::string>(
          "--step", take, "The checkpoint, or best by held-out loss (default: the newest)")
      ->type_name("N");
}

}  // namespace grappe::cli
