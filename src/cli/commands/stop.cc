// `grappe stop`: save a live run, and end it on all machines.
#include <cstdint>
#include <optional>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/live_run.h"
#include "cli/run_options.h"
#include "io/console.h"
#include "launch/jobs.h"

namespace grappe::cli {
namespace {

struct StopArguments {
  RunDirArguments run;
};

void add_stop_options(CLI::App& command, StopArguments& arguments) {
  add_run_dir(command, arguments.run);
}

ExitCode stop(const StopArguments& arguments) {
  const RunDirectory run = require_run(arguments.run);
  const std::optional<JobRecord> job = JobRecord::read(run);
  if (job) set_stopped_by_owner(run);
  RunStatus status = confirm_status(run);
  if (status.is_live())
    status =
        ask_until(run, {OwnerRequest::Kind::stop}, [](const RunStatus& /*now*/) { return false; });
  if (const JobState state = job ? state_of(*job, run) : JobState::gone;
      state == JobState::active) {
    cancel(*job, run);
    note("the job {} is cancelled", job->id);
  } else if (state == JobState::unknown) {
    note("warning: the scheduler does not answer from here, so the job {} is left to it", job->id);
  }
  const int64_t step = run.checkpoints().newest_step();
  note("the run {}; {}", condition_of(status),
       step == 0 ? "no step is saved" : fmt::format("step {} is saved", step));
  return ExitCode::done;
}

}  // namespace

void add_stop(CommandLine& line) {
  line.add({.name = "stop",
            .summary = "Save a live run, and end it on all machines",
            .example = "runs/demo"},
           add_stop_options, stop);
}

}  // namespace grappe::cli
