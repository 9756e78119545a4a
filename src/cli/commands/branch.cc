// `grappe branch`: start a new run from a checkpoint, optimizer state included.
#include <cstdint>
#include <string>

#include "checkpoint/branch.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/run_options.h"
#include "config/run_file.h"
#include "io/console.h"

namespace grappe::cli {
namespace {

struct BranchArguments {
  RunDirArguments run;
  std::string out;
  StepChoice step;
};

void add_branch_options(CLI::App& command, BranchArguments& arguments) {
  add_run_dir(command, arguments.run);
  command.add_option("NEW_DIR", arguments.out, "A new or empty folder")->required()->type_name("");
  add_step(command, arguments.step);
}

ExitCode branch(const BranchArguments& arguments) {
  const Path out = checked_location(arguments.out);
  const RunDirectory parent = require_run(arguments.run);
  const int64_t step = make_branch(parent, step_of(arguments.step, parent), out);
  note("{} goes on from step {}. Train it with run.dir = \"{}\"", arguments.out, step,
       absolute_location(out).string());
  return ExitCode::done;
}

}  // namespace

void add_branch(CommandLine& line) {
  line.add({.name = "branch",
            .summary = "Start a new run from a checkpoint, optimizer state included",
            .example = "runs/demo runs/longer --step 500"},
           add_branch_options, branch);
}

}  // namespace grappe::cli
