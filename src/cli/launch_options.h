// The options that `submit` and `sweep` share.
#pragma once

#include <optional>
#include <string>

#include "cli/options.h"
#include "launch/submission.h"

namespace grappe::cli {

struct LaunchArguments {
  Submission submission;
  std::optional<Scheduler> scheduler;
  std::optional<std::string> store;
  std::string nodes = "1";
  const CLI::App* command = nullptr;  // the parser that filled in these fields

  // Returns the submission with the scheduler, store and nodes filled in. Rejects options that are
  // for another scheduler.
  Submission to_submission() const;
};

void add_scheduler_choice(CLI::App& command, const std::string& name, LaunchArguments& arguments,
                          const std::string& help);
void add_launch_options(CLI::App& command, LaunchArguments& arguments);

}  // namespace grappe::cli
