#include "checkpoint/branch.h"

#include "cli/commands.h"
#include "cli/find_run.h"
#include "config/run_file.h"
#include "io/console.h"

namespace grappe::cli {

ExitCode branch(const BranchArguments& arguments) {
  reject_url(arguments.out);
  const RunDirectory parent = require_run(arguments.run_dir, arguments.overrides);
  const int64_t step = make_branch(parent, step_of(arguments.step, parent), arguments.out);
  note("{} goes on from step {}. Train it with run.dir = \"{}\"", arguments.out, step,
       std::filesystem::absolute(arguments.out).lexically_normal().string());
  return ExitCode::done;
}

}  // namespace grappe::cli
