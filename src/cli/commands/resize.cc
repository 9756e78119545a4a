// `grappe resize`: change the number of a live run's workers.
#include <optional>
#include <thread>

#include "base/text.h"
#include "cli/command_line.h"
#include "cli/find_run.h"
#include "cli/live_run.h"
#include "cli/run_options.h"
#include "io/console.h"
#include "launch/jobs.h"
#include "launch/k8s/kubectl.h"

namespace grappe::cli {
namespace {

struct ResizeArguments {
  RunDirArguments run;
  std::optional<int> workers;
};

void add_resize_options(CLI::App& command, ResizeArguments& arguments) {
  add_run_dir(command, arguments.run);
  add_number(command, "N", arguments.workers, 1'000'000, "Workers over all machines")
      ->required()
      ->type_name("");
}

// Surplus pods get SIGTERM, and leave as drained machines do.
void scale_job(const RunDirectory& run, const JobRecord& job, int workers) {
  const auto pods = static_cast<int>(ceil_div(workers, job.workers_per_machine));
  if (pods < job.min_nodes)
    reject("the run cannot have fewer than the {} that it was submitted with",
           count_of(job.min_nodes, "pod"));
  k8s::scale(job, pods);
  StatusLine line;
  for (RunStatus status = confirm_status(run);
       status.is_live() && std::ssize(status.machines) != pods; status = confirm_status(run)) {
    if (line.due())
      line.show(fmt::format("waiting: the run has {} of {} pods", status.machines.size(), pods));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

ExitCode resize(const ResizeArguments& arguments) {
  const RunDirectory run = require_run(arguments.run);
  require_live(run);
  const int workers = arguments.workers.value();
  if (const auto job = JobRecord::read(run);
      job && !job->scalable_job.empty() && state_of(*job, run) == JobState::active)
    scale_job(run, *job, workers);
  // Also wait for wanted_workers: the run must record the request even if it already has that size.
  const RunStatus status =
      ask_until(run, {OwnerRequest::Kind::resize, workers}, [&](const RunStatus& now) {
        return now.state == RunState::training && now.wanted_workers == workers &&
               std::ssize(now.workers) == workers;
      });
  if (!status.is_live()) fail("the run ended first: it {}", condition_of(status));
  note("the run goes on with {}: {}", count_of(workers, "worker"), status.layout);
  return ExitCode::done;
}

}  // namespace

void add_resize(CommandLine& line) {
  line.add({.name = "resize",
            .summary = "Change the number of a live run's workers",
            .example = "runs/demo 4"},
           add_resize_options, resize);
}

}  // namespace grappe::cli
